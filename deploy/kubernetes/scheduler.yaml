# A second, stock scheduler with the extender beside it, for `sweep run --scheduler tosac-scheduler`.
# It is optional, and the cluster's own scheduler is left as it is.
#
# A scheduler may bind and evict any pod. It lives in a namespace apart, so that those who submit
# sweeps cannot borrow its account.
apiVersion: v1
kind: Namespace
metadata:
  name: tosac-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tosac-scheduler, namespace: tosac-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tosac-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: tosac-scheduler, namespace: tosac-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tosac-scheduler-volumes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: tosac-scheduler, namespace: tosac-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: tosac-scheduler, namespace: tosac-system}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: false}
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: tosac-scheduler
    extenders:
      - urlPrefix: http://127.0.0.1:8643
        filterVerb: filter
        prioritizeVerb: prioritize
        weight: 10
        nodeCacheCapable: true
        # If the extender is down, the stock rules still place the shards.
        ignorable: true
        httpTimeout: 5s
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tosac-scheduler, namespace: tosac-system}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tosac-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tosac-scheduler}
    spec:
      serviceAccountName: tosac-scheduler
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          # Match the version of your cluster.
          image: registry.k8s.io/kube-scheduler:v1.34.3
          command: [kube-scheduler, --config=/etc/scheduler/config.yaml, --secure-port=0]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/scheduler, readOnly: true}
        - name: extender
          image: tosac
          command: [tosac, sweep, extender, --watch-nodes, "--tracker=http://tosac-tracker.tosac:8642"]
          env:
            # It only reads. A public tracker needs no token.
            - name: TOSAC_TOKEN
              valueFrom:
                secretKeyRef: {name: tosac-tracker, key: read-token, optional: true}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext: *confined
      volumes:
        - name: config
          configMap: {name: tosac-scheduler}
