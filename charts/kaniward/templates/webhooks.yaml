{{- $validate := include "kaniward.hook" (dict "root" . "path" "/validate") -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "kaniward.metadata" . | nindent 2 }}
webhooks:
  - name: defaults.kaniward.kaniop.rs
    {{- include "kaniward.hook" (dict "root" . "path" "/mutate") | nindent 4 }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidms, {{ include "kaniward.identities" . }}]
        operations: [CREATE, UPDATE]
    matchConditions:
      # Only a replace, which has no uid at this stage, or a new spec can leave anything to fill in.
      - name: replaces-or-changes-the-spec
        expression: oldObject == null || !has(object.metadata.uid) || object.?spec != oldObject.?spec
      - name: not-the-migration
        expression: {{ include "kaniward.notTheMigration" . | quote }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "kaniward.metadata" . | nindent 2 }}
webhooks:
  - name: kanidms.kaniward.kaniop.rs
    {{- $validate | nindent 4 }}
    failurePolicy: Fail
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidms]
        operations: [CREATE, UPDATE{{ if .Values.deleteGuard.enabled }}, DELETE{{ end }}]
    # These two always pass, so they must not depend on Kaniward being up.
    matchConditions:
      - name: not-a-delete-with-consent
        expression: >-
          request.operation != 'DELETE' || ({{ include "kaniward.lacksConsent" . }})
      - name: not-just-a-change-of-finalizers
        expression: {{ include "kaniward.notJustFinalizers" . | quote }}

  - name: identities.kaniward.kaniop.rs
    {{- $validate | nindent 4 }}
    failurePolicy: Fail
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [{{ include "kaniward.identities" . }}]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: not-just-a-change-of-finalizers
        expression: {{ include "kaniward.notJustFinalizers" . | quote }}
      - name: not-the-migration
        expression: {{ include "kaniward.notTheMigration" . | quote }}
      # Kaniward only ever changes their bookkeeping.
      - name: not-by-kaniward
        expression: >-
          request.userInfo.username
          != 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "kaniward.serviceAccount" . }}'

  - name: operations.kaniward.kaniop.rs
    {{- $validate | nindent 4 }}
    failurePolicy: Fail
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidmbackups, kanidmrestores, kanidmradiusservers]
        operations: [CREATE, UPDATE]
      - apiGroups: [kaniop.rs]
        apiVersions: [v1alpha1]
        resources: [kanidmbackups, kanidmbackuprepositories, kanidmbackupschedules]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: not-just-a-change-of-finalizers
        expression: {{ include "kaniward.notJustFinalizers" . | quote }}

  # This one only warns, and must not hold up the deletion of a namespace.
  - name: identity-deletions.kaniward.kaniop.rs
    {{- $validate | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [{{ include "kaniward.identities" . }}, kanidmpersonsaccounts]
        operations: [DELETE]

  # `kubectl scale` bypasses the hooks on the resource itself.
  - name: scale.kaniward.kaniop.rs
    {{- $validate | nindent 4 }}
    failurePolicy: Fail
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidms/scale]
        operations: [UPDATE]

  # CRDs are everyone's, so this hook fails open and sees only ours.
  - name: crds.kaniward.kaniop.rs
    {{- $validate | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        operations: [CREATE, UPDATE{{ if .Values.deleteGuard.enabled }}, DELETE{{ end }}]
    matchConditions:
      # A collection delete has no name, so the object is asked.
      - name: ours
        expression: "(request.operation == 'DELETE' ? oldObject : object).spec.group == 'kaniop.rs'"
      # Kaniward applies its CRDs before it is Ready, and must not wait for itself.
      - name: deleted-or-marked
        expression: >-
          request.operation == 'DELETE'
          || object.metadata.?annotations[?'argocd.argoproj.io/sync-options'].hasValue()
          || object.metadata.?annotations[?'kustomize.toolkit.fluxcd.io/force'].hasValue()
          || object.metadata.?labels[?'kustomize.toolkit.fluxcd.io/force'].hasValue()

  {{- $briefly := dict "root" . "path" "/validate" "timeout" 3 }}
  {{- if .Values.deleteGuard.enabled }}

  - name: namespaces.kaniward.kaniop.rs
    {{- include "kaniward.hook" $briefly | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [DELETE]
  {{- end }}

  # Every status write of an Application is an update, so only new options and syncs get this far.
  - name: applications.kaniward.kaniop.rs
    {{- include "kaniward.hook" (set $briefly "everywhere" true) | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - apiGroups: [argoproj.io]
        apiVersions: [v1alpha1]
        resources: [applications]
        operations: [UPDATE]
    matchConditions:
      - name: new-options-or-a-new-sync
        expression: >-
          object.?spec.?syncPolicy.?syncOptions != oldObject.?spec.?syncPolicy.?syncOptions
          || (object.?operation.?sync.hasValue() && object.?operation.?sync != oldObject.?operation.?sync)
      - name: manages-something-of-ours
        expression: >-
          [object, oldObject].exists(app, app.?status.?resources.orValue([]).exists(r,
          r.?group.orValue('') == 'kaniop.rs' || r.?name.orValue('').endsWith('.kaniop.rs')
          || r.?name.orValue('') == '{{ include "kaniward.fullname" . }}'))
