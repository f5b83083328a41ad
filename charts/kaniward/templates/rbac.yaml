{{- $name := include "kaniward.fullname" . }}
{{- $kinds := printf "kanidms, kanidmbackups, kanidmrestores, kanidmbackuprepositories, kanidmbackupschedules, kanidmradiusservers, %s" (include "kaniward.identities" .) | splitList ", " }}
{{- $namespaces := include "kaniward.namespaces" . }}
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
  # In every namespace: one that is being deleted loses its Roles before our finalizers are off.
  - apiGroups: [kaniop.rs]
    resources: [{{ join ", " $kinds }}]
    verbs: [get, list, watch, patch]
  {{- if not $namespaces }}
  {{- include "kaniward.namespacedRules" $kinds | nindent 2 }}
  {{- end }}

  # Moves clients off a server whose node is cordoned.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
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
{{- range $namespace := splitList "," $namespaces | compact }}
{{- range $kind := list "Role" "RoleBinding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}-resources
  namespace: {{ quote $namespace }}
  labels:
    {{- include "kaniward.labels" $ | nindent 4 }}
{{- if eq $kind "Role" }}
rules:
  {{- include "kaniward.namespacedRules" $kinds | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-resources}
subjects:
  - kind: ServiceAccount
    name: {{ include "kaniward.serviceAccount" $ }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
