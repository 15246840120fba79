# Sweeps the element-wise library every night, and uploads the results to the tracker.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: tosac-nightly, namespace: tosac}
spec:
  # The submitter's own database: it balances shards by the last night's timings, and lets a
  # restarted submitter find its sweep again.
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: tosac-nightly, namespace: tosac}
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: 25200
      podFailurePolicy:
        rules:
          # Status 1 reports failing cases, which a second sweep would only find again.
          - action: FailJob
            onExitCodes: {operator: In, values: [1, 2]}
      template:
        metadata:
          annotations: {image: tosac}
        spec:
          restartPolicy: Never
          serviceAccountName: tosac-submitter
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            fsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: submit
              image: tosac
              imagePullPolicy: Always
              command:
                - tosac
                - sweep
                - run
                - --grid=elementwise
                - --cluster
                - --shards=8
                - --image=$(IMAGE)
                - --scheduler=tosac-scheduler
                - --upload=http://tosac-tracker.tosac:8642
                - --deadline=21600
              env:
                - {name: TOSAC_DB, value: /data/tosac.db}
                - {name: SQLITE_TMPDIR, value: /data}
                - name: TOSAC_TOKEN
                  valueFrom:
                    secretKeyRef: {name: tosac-tracker, key: token}
                - name: IMAGE
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.annotations['image']"}
              resources:
                requests: {cpu: 50m, memory: 128Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: tosac-nightly}
