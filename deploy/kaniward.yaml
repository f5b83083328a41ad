# Generated from charts/kaniward, without its hooks. See docs/operations.md.
apiVersion: v1
kind: Namespace
metadata:
  name: kaniward
---
# Source: kaniward/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kaniward
  namespace: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
---
# Source: kaniward/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
rules:
  # In every namespace: one that is being deleted loses its Roles before our finalizers are off.
  - apiGroups: [kaniop.rs]
    resources: [kanidms, kanidmbackups, kanidmrestores, kanidmbackuprepositories, kanidmbackupschedules, kanidmradiusservers, kanidmpersonaccounts, kanidmgroups, kanidmoauth2clients, kanidmserviceaccounts]
    verbs: [get, list, watch, patch]
  - apiGroups: [kaniop.rs]
    resources: [kanidms/status, kanidmbackups/status, kanidmrestores/status, kanidmbackuprepositories/status, kanidmbackupschedules/status, kanidmradiusservers/status, kanidmpersonaccounts/status, kanidmgroups/status, kanidmoauth2clients/status, kanidmserviceaccounts/status]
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
  # Only an Event says why a StatefulSet cannot create its pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]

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
    resourceNames: [kaniward]
    verbs: [get, list, watch, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [kanidms.kaniop.rs, kanidmbackups.kaniop.rs, kanidmrestores.kaniop.rs, kanidmbackuprepositories.kaniop.rs, kanidmbackupschedules.kaniop.rs, kanidmradiusservers.kaniop.rs, kanidmpersonaccounts.kaniop.rs, kanidmgroups.kaniop.rs, kanidmoauth2clients.kaniop.rs, kanidmserviceaccounts.kaniop.rs]
    verbs: [get, create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [kanidmpersonsaccounts.kaniop.rs]
    verbs: [get]
---
# Source: kaniward/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kaniward}
subjects:
  - kind: ServiceAccount
    name: kaniward
    namespace: kaniward
---
# Source: kaniward/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
  namespace: kaniward
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kaniop-leader]
    verbs: [get, update]
---
# Source: kaniward/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
  namespace: kaniward
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kaniward}
subjects:
  - kind: ServiceAccount
    name: kaniward
    namespace: kaniward

---
# Source: kaniward/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
  namespace: kaniward
spec:
  selector:
    app.kubernetes.io/name: "kaniward"
    app.kubernetes.io/instance: "kaniward"
  ports:
    - {name: webhook, port: 443, targetPort: webhook}

---
# Source: kaniward/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
  namespace: kaniward
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: "kaniward"
      app.kubernetes.io/instance: "kaniward"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: kaniward
        app.kubernetes.io/managed-by: kubectl
        app.kubernetes.io/name: kaniward
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: kaniward
      # The variables of a Service could be mistaken for flags.
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65534
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: "kaniward"
                    app.kubernetes.io/instance: "kaniward"
      containers:
        - name: kaniward
          image: "kaniward:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --service-name=kaniward
            - --agent-image=kaniward:0.2.0
            - --agent-image-pull-policy=IfNotPresent
            - --cluster-domain=cluster.local
            - --install-crds=true
            - --delete-guard=true
            - --idm-reconcile-interval-seconds=60
            - --max-identities=150000
            - --revive-window=10m
            - --allow-private-image-hosts=false
            - --port=8080
            - --webhook-port=8443
            - --leader-election-lease-name=kaniop-leader
            - --leader-election-lease-ttl-seconds=15
            - --log-filter=info
            - --log-format=text
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # Otherwise the allocator keeps what a start or a resync has freed, for as long as the process is idle.
            - name: MIMALLOC_PURGE_DELAY
              value: "0"
          ports:
            - {name: webhook, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          resources:
            limits:
              memory: 768Mi
            requests:
              cpu: 20m
              memory: 64Mi
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet:
              path: /livez
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true

---
# Source: kaniward/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
webhooks:
  - name: defaults.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /mutate
        port: 443
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidms, kanidmpersonaccounts, kanidmgroups, kanidmoauth2clients, kanidmserviceaccounts]
        operations: [CREATE, UPDATE]
    matchConditions:
      # Only a replace, which has no uid at this stage, or a new spec can leave anything to fill in.
      - name: replaces-or-changes-the-spec
        expression: oldObject == null || !has(object.metadata.uid) || object.?spec != oldObject.?spec
      - name: not-the-migration
        expression: "request.operation != 'CREATE'\n|| request.?options.?fieldManager.orValue('') != 'kaniward-migration'\n|| !authorizer.group('apiextensions.k8s.io').resource('customresourcedefinitions')\n.name('kanidmpersonsaccounts.kaniop.rs').check('delete').allowed()"
---
# Source: kaniward/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kaniward
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
webhooks:
  - name: kanidms.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /validate
        port: 443
    failurePolicy: Fail
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidms]
        operations: [CREATE, UPDATE, DELETE]
    # These two always pass, so they must not depend on Kaniward being up.
    matchConditions:
      - name: not-a-delete-with-consent
        expression: >-
          request.operation != 'DELETE' || (!has(oldObject.metadata.deletionTimestamp) && oldObject.metadata.?annotations[?'kaniop.rs/allow-delete'].orValue('') != 'true')
      - name: not-just-a-change-of-finalizers
        expression: "request.operation != 'UPDATE'\n|| object.metadata.?finalizers == oldObject.metadata.?finalizers\n|| object.?spec != oldObject.?spec\n|| object.metadata.?labels != oldObject.metadata.?labels\n|| object.metadata.?annotations != oldObject.metadata.?annotations"

  - name: identities.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /validate
        port: 443
    failurePolicy: Fail
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidmpersonaccounts, kanidmgroups, kanidmoauth2clients, kanidmserviceaccounts]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: not-just-a-change-of-finalizers
        expression: "request.operation != 'UPDATE'\n|| object.metadata.?finalizers == oldObject.metadata.?finalizers\n|| object.?spec != oldObject.?spec\n|| object.metadata.?labels != oldObject.metadata.?labels\n|| object.metadata.?annotations != oldObject.metadata.?annotations"
      - name: not-the-migration
        expression: "request.operation != 'CREATE'\n|| request.?options.?fieldManager.orValue('') != 'kaniward-migration'\n|| !authorizer.group('apiextensions.k8s.io').resource('customresourcedefinitions')\n.name('kanidmpersonsaccounts.kaniop.rs').check('delete').allowed()"
      # Kaniward only ever changes their bookkeeping.
      - name: not-by-kaniward
        expression: >-
          request.userInfo.username
          != 'system:serviceaccount:kaniward:kaniward'

  - name: operations.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /validate
        port: 443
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
        expression: "request.operation != 'UPDATE'\n|| object.metadata.?finalizers == oldObject.metadata.?finalizers\n|| object.?spec != oldObject.?spec\n|| object.metadata.?labels != oldObject.metadata.?labels\n|| object.metadata.?annotations != oldObject.metadata.?annotations"

  # This one only warns, and must not hold up the deletion of a namespace.
  - name: identity-deletions.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /validate
        port: 443
    failurePolicy: Ignore
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidmpersonaccounts, kanidmgroups, kanidmoauth2clients, kanidmserviceaccounts, kanidmpersonsaccounts]
        operations: [DELETE]

  # `kubectl scale` bypasses the hooks on the resource itself.
  - name: scale.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /validate
        port: 443
    failurePolicy: Fail
    rules:
      - apiGroups: [kaniop.rs]
        apiVersions: [v1beta1]
        resources: [kanidms/scale]
        operations: [UPDATE]

  # CRDs are everyone's, so this hook fails open and sees only ours.
  - name: crds.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /validate
        port: 443
    failurePolicy: Ignore
    rules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        operations: [CREATE, UPDATE, DELETE]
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

  - name: namespaces.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 3
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /validate
        port: 443
    failurePolicy: Ignore
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [DELETE]

  # Every status write of an Application is an update, so only new options and syncs get this far.
  - name: applications.kaniward.kaniop.rs
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 3
    clientConfig:
      service:
        name: kaniward
        namespace: kaniward
        path: /validate
        port: 443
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
          || r.?name.orValue('') == 'kaniward'))

---
# Source: kaniward/templates/delete-guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kaniward-delete-guard
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
  annotations:
    helm.sh/resource-policy: keep
spec:
  failurePolicy: Fail
  matchConstraints:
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
      expression: "true"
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
        !(!has(oldObject.metadata.deletionTimestamp) && oldObject.metadata.?annotations[?'kaniop.rs/allow-delete'].orValue('') != 'true')
        || (!variables.isCrd && has(namespaceObject.metadata.deletionTimestamp))
      messageExpression: >-
        'metadata.annotations[kaniop.rs/allow-delete]: deleting or force-replacing ' + request.kind.kind
        + ' "' + variables.name + '" can cost every account, and needs consent. To give it, first run `kubectl annotate '
        + (variables.isCrd ? 'crd ' + variables.name : 'kanidm ' + variables.name + ' -n ' + request.namespace)
        + ' kaniop.rs/allow-delete=true --overwrite --field-manager=flux-client-side-apply`. [replace-force-prohibited]'
---
# Source: kaniward/templates/delete-guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kaniward-delete-guard
  labels:
    app.kubernetes.io/instance: kaniward
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: kaniward
    app.kubernetes.io/version: 0.2.0
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: kaniward-delete-guard
  validationActions: [Deny]
