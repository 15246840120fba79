# The dashboard and upload API, at http://tosac-tracker.tosac:8642. Reading needs a token too, unless
# you add --public to the command.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: tosac-tracker, namespace: tosac}
spec:
  # SQLite needs a local or block volume, not a network file system.
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tosac-tracker, namespace: tosac}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tosac-tracker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tosac-tracker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tracker
          image: tosac
          command: [tosac, track, serve, --host=0.0.0.0, --port=8642]
          env:
            - {name: TOSAC_DB, value: /data/tosac.db}
            - {name: SQLITE_TMPDIR, value: /data}
            - name: TOSAC_TOKEN
              valueFrom:
                secretKeyRef: {name: tosac-tracker, key: token}
            - name: TOSAC_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: tosac-tracker, key: read-token, optional: true}
          ports:
            - {name: http, containerPort: 8642}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: tosac-tracker}
---
apiVersion: v1
kind: Service
metadata: {name: tosac-tracker, namespace: tosac}
spec:
  selector: {app.kubernetes.io/name: tosac-tracker}
  ports:
    - {name: http, port: 8642, targetPort: http}
