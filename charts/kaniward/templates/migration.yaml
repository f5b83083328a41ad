{{- $settings := .Values.crdMigration.personAccountPlural }}
{{- /* The hooks may list every Secret, which an installation for some namespaces must not. */}}
{{- if and $settings.enabled (not .Values.watchNamespaces) }}
{{- $prefix := include "kaniward.fullname" . | trunc 51 | trimSuffix "-" }}
{{- $name := printf "%s-crd-migrate" $prefix }}
{{- /* What Kaniop's chart calls its Deployment in a release of this name. */}}
{{- $kaniop := contains "kaniop" .Release.Name | ternary .Release.Name (printf "%s-kaniop" .Release.Name) }}
{{- $kaniop = $settings.operatorDeployment | default .Values.fullnameOverride | default $kaniop }}
{{- $both := "pre-install,pre-upgrade,post-install,post-upgrade" }}
{{- $access := dict "root" . "name" $name "hooks" $both "weight" -10 }}
{{- /* The hooks' rights go when they have succeeded. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kaniward.hookMetadata" $access | nindent 2 }}
  namespace: {{ .Release.Namespace }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kaniward.hookMetadata" $access | nindent 2 }}
rules:
  - apiGroups: [kaniop.rs]
    resources: [kanidmpersonsaccounts]
    verbs: [list, create, patch]
  - apiGroups: [kaniop.rs]
    resources: [kanidmpersonaccounts]
    verbs: [list, create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [kanidmpersonsaccounts.kaniop.rs]
    verbs: [get, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [kanidmpersonaccounts.kaniop.rs]
    verbs: [get, create, patch]
  # What a person owns may be in any namespace.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [list, patch]
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [kaniward-person-migration-freeze]
    verbs: [get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "kaniward.hookMetadata" $access | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, create, update, delete]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [{{ $kaniop }}, {{ include "kaniward.fullname" . }}]
    verbs: [get, patch]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "kaniward.hookMetadata" (merge (dict "weight" -9) $access) | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
{{- range $stage, $job := dict "pre" $name "post" (printf "%s-crd-verify" $prefix) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- $hooks := printf "%s-install,%s-upgrade" $stage $stage }}
  {{- include "kaniward.hookMetadata" (dict "root" $ "name" $job "hooks" $hooks "weight" 0) | nindent 2 }}
  namespace: {{ $.Release.Namespace }}
spec:
  activeDeadlineSeconds: {{ $settings.activeDeadlineSeconds }}
  backoffLimit: {{ $settings.backoffLimit }}
  template:
    metadata:
      # Not the chart's own labels, or its Service would select this pod.
      labels:
        app.kubernetes.io/instance: {{ $.Release.Name | quote }}
        app.kubernetes.io/component: crd-migration
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      {{- include "kaniward.podSecurityContext" $ | nindent 6 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: migration
          image: {{ include "kaniward.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - migrate
            {{- if eq $stage "post" }}
            - verify
            - --timeout-seconds={{ $settings.verifyTimeoutSeconds }}
            {{- end }}
            - --namespace={{ $.Release.Namespace }}
            - --operator-deployment={{ $kaniop }}
            - --own-deployment={{ include "kaniward.fullname" $ }}
            - --log-format={{ $.Values.logging.format }}
          {{- with $.Values.containerSecurityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end }}
{{- end }}
