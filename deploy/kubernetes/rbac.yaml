# All that sweeps need. Whoever may create Jobs in a namespace can use its Secrets and accounts,
# so sweeps get a namespace of their own.
apiVersion: v1
kind: Namespace
metadata:
  name: tosac
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Shards that return their results without a tracker. With a tracker they get no account token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: tosac-worker, namespace: tosac}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tosac-worker, namespace: tosac}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tosac-worker, namespace: tosac}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tosac-worker}
subjects:
  - {kind: ServiceAccount, name: tosac-worker, namespace: tosac}
---
# Whoever runs `tosac sweep run --cluster`. Add people to the two bindings below.
apiVersion: v1
kind: ServiceAccount
metadata: {name: tosac-submitter, namespace: tosac}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tosac-submitter, namespace: tosac}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, deletecollection]}
  # To say why a shard failed or does not start.
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [tosac-worker], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tosac-submitter, namespace: tosac}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tosac-submitter}
subjects:
  - {kind: ServiceAccount, name: tosac-submitter, namespace: tosac}
---
# To say at once when no node fits. Sweeps run without it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tosac-list-nodes}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tosac-list-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tosac-list-nodes}
subjects:
  - {kind: ServiceAccount, name: tosac-submitter, namespace: tosac}
