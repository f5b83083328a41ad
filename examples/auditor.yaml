# What `kaniward audit`, `export` and `plan --live` need for the Kanidm identity/idm. Each reads the whole directory.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kaniward-auditor, namespace: identity}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [idm-audit-token], verbs: [get]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kaniward-auditor, namespace: identity}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kaniward-auditor}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: auditors}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kaniward-auditor}
rules:
  - apiGroups: [kaniop.rs]
    resources: [kanidms, kanidmpersonaccounts, kanidmgroups, kanidmoauth2clients, kanidmserviceaccounts]
    verbs: [get, list]
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kaniward-auditor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kaniward-auditor}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: auditors}]
