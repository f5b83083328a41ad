{{- define "kaniward.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "kaniward.fullname" -}}
{{- $name := include "kaniward.name" . -}}
{{- $default := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{ .Values.fullnameOverride | default $default | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "kaniward.selectorLabels" -}}
app.kubernetes.io/name: {{ include "kaniward.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kaniward.labels" -}}
{{- $ours := include "kaniward.selectorLabels" . | fromYaml -}}
{{- $more := dict "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service -}}
{{ merge $ours $more .Values.additionalLabels | toYaml }}
{{- end }}

{{/* The name and labels that most of our objects have. */}}
{{- define "kaniward.metadata" -}}
name: {{ include "kaniward.fullname" . }}
labels:
  {{- include "kaniward.labels" . | nindent 2 }}
{{- end }}

{{- define "kaniward.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "kaniward.fullname" .) "default") }}
{{- end }}

{{- define "kaniward.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The Secret with a certificate that someone else issues, if there is one. */}}
{{- define "kaniward.tlsSecret" -}}
{{ .Values.webhook.existingSecret | default (.Values.webhook.certManager.enabled | ternary (printf "%s-tls" (include "kaniward.fullname" .)) "") }}
{{- end }}

{{/* "true" if the platform gives each pod its user, and else nothing. */}}
{{- define "kaniward.platformAssignsUsers" -}}
{{- $value := hasKey .Values "platformAssignsUsers" | ternary (toString .Values.platformAssignsUsers) "auto" -}}
{{ if or (eq $value "true") (and (eq $value "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{- define "kaniward.podSecurityContext" -}}
{{- $context := .Values.securityContext | default dict }}
{{- if include "kaniward.platformAssignsUsers" . }}
{{- $context = omit $context "runAsUser" "runAsGroup" "fsGroup" }}
{{- end }}
{{- with $context -}}
{{ dict "securityContext" . | toYaml }}
{{- end }}
{{- end }}

{{/* The namespaces that Kaniward is confined to, joined by commas. Nothing if it is not. */}}
{{- define "kaniward.namespaces" -}}
{{- with .Values.watchNamespaces }}{{ append . $.Release.Namespace | uniq | sortAlpha | join "," }}{{ end }}
{{- end }}

{{- define "kaniward.namespaceSelector" -}}
{{- with include "kaniward.namespaces" . }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ splitList "," . | toJson }}}
{{- end }}
{{- end }}

{{/* What every hook has. There is no caBundle: Kaniward injects it, so renderings are identical. */}}
{{- define "kaniward.hook" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: {{ .timeout | default 10 }}
clientConfig:
  service:
    name: {{ include "kaniward.fullname" .root }}
    namespace: {{ .root.Release.Namespace }}
    path: {{ .path }}
    port: 443
{{- if not .everywhere }}
{{- include "kaniward.namespaceSelector" .root }}
{{- end }}
{{- end }}

{{/* CEL: the stored object is not yet being deleted, and does not consent to it. */}}
{{- define "kaniward.lacksConsent" -}}
!has(oldObject.metadata.deletionTimestamp) && oldObject.metadata.?annotations[?'kaniop.rs/allow-delete'].orValue('') != 'true'
{{- end }}

{{- define "kaniward.identities" -}}
kanidmpersonaccounts, kanidmgroups, kanidmoauth2clients, kanidmserviceaccounts
{{- end }}

{{- define "kaniward.notJustFinalizers" -}}
request.operation != 'UPDATE'
|| object.metadata.?finalizers == oldObject.metadata.?finalizers
|| object.?spec != oldObject.?spec
|| object.metadata.?labels != oldObject.metadata.?labels
|| object.metadata.?annotations != oldObject.metadata.?annotations
{{- end }}

{{/* CEL: it is not the migration restoring a person, which nothing may block. Tenants cannot pass for it. */}}
{{- define "kaniward.notTheMigration" -}}
request.operation != 'CREATE'
|| request.?options.?fieldManager.orValue('') != 'kaniward-migration'
|| !authorizer.group('apiextensions.k8s.io').resource('customresourcedefinitions')
.name('kanidmpersonsaccounts.kaniop.rs').check('delete').allowed()
{{- end }}

{{- define "kaniward.hookMetadata" -}}
name: {{ .name }}
labels:
  app.kubernetes.io/component: crd-migration
  {{- include "kaniward.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: {{ .hooks }}
  helm.sh/hook-weight: {{ .weight | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
