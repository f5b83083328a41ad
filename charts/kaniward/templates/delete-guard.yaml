{{- /*
The webhook's guard on DELETE, in the same words, for when Kaniward is down or uninstalled.
It is kept on uninstall, as the CRDs are. Helm would also keep it if it left the chart, so
turning the guard off renders a policy that matches nothing.
*/ -}}
{{- $name := printf "%s-delete-guard" (include "kaniward.fullname" .) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "kaniward.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- with include "kaniward.namespaceSelector" . }}
    {{- trim . | nindent 4 }}
    {{- end }}
    resourceRules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidms]
        operations: [DELETE]
      # resourceNames would miss a collection delete.
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        operations: [DELETE]
  matchConditions:
    - name: enabled
      expression: {{ .Values.deleteGuard.enabled | quote }}
    - name: ours
      expression: request.kind.group == 'kaniop.rs' || oldObject.metadata.name.matches('^[^.]+[.]kaniop[.]rs$')
  variables:
    - name: isCrd
      expression: request.kind.group != 'kaniop.rs'
    - name: name
      expression: string(oldObject.metadata.name)
  validations:
    # Any other reason would make a forced apply try the deletion again.
    - reason: Forbidden
      expression: >-
        !({{ include "kaniward.lacksConsent" . }})
        || (!variables.isCrd && has(namespaceObject.metadata.deletionTimestamp))
      messageExpression: >-
        'metadata.annotations[kaniop.rs/allow-delete]: deleting or force-replacing ' + request.kind.kind
        + ' "' + variables.name + '" can cost every account, and needs consent. To give it, first run `kubectl annotate '
        + (variables.isCrd ? 'crd ' + variables.name : 'kanidm ' + variables.name + ' -n ' + request.namespace)
        + ' kaniop.rs/allow-delete=true --overwrite --field-manager=flux-client-side-apply`. [replace-force-prohibited]'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "kaniward.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
