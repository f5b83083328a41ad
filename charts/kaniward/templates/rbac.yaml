{{- $name := include "kaniward.fullname" . }}
{{- $kinds := printf "kanidms, kanidmbackups, kanidmrestores, kanidmbackuprepositories, kanidmbackupschedules, %s" (include "kaniward.identities" .) | splitList ", " }}
{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kaniward.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "kaniward.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kaniward.metadata" . | nindent 2 }}
rules:
  - apiGroups: [kaniop.rs]
    resources: [{{ join ", " $kinds }}]
    verbs: [get, list, watch, patch]
  - apiGroups: [kaniop.rs]
    resources: [{{ join "/status, " $kinds }}/status]
    verbs: [patch]

  # What a Kanidm is made of.
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets, deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, backendtlspolicies]
    verbs: [get, list, create, patch, delete]
  # A patch makes the kubelet refresh a pod's mounts; a delete replaces an outdated pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [list, create, patch, delete]
  # Keeps the names of Kaniop's pods resolving while they are replaced.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, create, patch]
  # Moves clients off a server whose node is cordoned.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]

  # Only an Event says why a StatefulSet cannot create its pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]

  # Tells a running Kaniop from a pod that only has its labels.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]

  # Our own registration, and nobody else's.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [{{ join ".kaniop.rs, " $kinds }}.kaniop.rs]
    verbs: [get{{ if .Values.crds.install }}, create, patch{{ end }}]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [kanidmpersonsaccounts.kaniop.rs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "kaniward.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Values.leaderElection.leaseName }}]
    verbs: [get, update]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "kaniward.metadata" $ | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "kaniward.serviceAccount" $ }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
