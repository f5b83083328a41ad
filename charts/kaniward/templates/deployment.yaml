{{- $tlsSecret := include "kaniward.tlsSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kaniward.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
  {{- with .Values.deploymentAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if hasKey .Values "revisionHistoryLimit" }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  {{- end }}
  {{- if or .Values.oneReplicaPerNode .Values.hostNetwork }}
  # A new pod has no node until an old one has left.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}
  {{- end }}
  selector:
    matchLabels:
      {{- include "kaniward.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kaniward.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "kaniward.serviceAccount" . }}
      # The variables of a Service could be mistaken for flags.
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "kaniward.podSecurityContext" . | nindent 6 }}
      {{- range $key := list "imagePullSecrets" "dnsConfig" "nodeSelector" "tolerations" "topologySpreadConstraints" "runtimeClassName" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- with (.Values.affinity).nodeAffinity | default .Values.nodeAffinity }}
        {{- dict "nodeAffinity" . | toYaml | nindent 8 }}
        {{- end }}
      {{- if .Values.affinity }}
        {{- with omit .Values.affinity "nodeAffinity" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- else }}
        podAntiAffinity:
          {{- if .Values.oneReplicaPerNode }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "kaniward.selectorLabels" . | nindent 18 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "kaniward.selectorLabels" . | nindent 20 }}
          {{- end }}
      {{- end }}
      containers:
        - name: kaniward
          image: {{ include "kaniward.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --service-name={{ include "kaniward.fullname" . }}
            - --agent-image={{ include "kaniward.image" . }}
            - --agent-image-pull-policy={{ .Values.image.pullPolicy }}
            - --cluster-domain={{ .Values.clusterDomain }}
            {{- with include "kaniward.namespaces" . }}
            - --watch-namespaces={{ . }}
            {{- end }}
            {{- if include "kaniward.platformAssignsUsers" . }}
            - --platform-assigns-users=true
            {{- end }}
            - --install-crds={{ .Values.crds.install }}
            - --delete-guard={{ .Values.deleteGuard.enabled }}
            - --idm-reconcile-interval-seconds={{ .Values.idmReconcileIntervalSeconds }}
            {{- with .Values.maxIdentities }}
            - --max-identities={{ int . }}
            {{- end }}
            - --revive-window={{ .Values.reviveWindow }}
            {{- if (.Values.externalServers).allowPrivateHosts }}
            - --allow-private-external-hosts=true
            {{- end }}
            - --allow-private-image-hosts={{ .Values.imageDownloads.allowPrivateHosts }}
            {{- with .Values.imageDownloads.caBundle }}
            - {{ printf "--image-ca-bundle=%s" . | quote }}
            {{- end }}
            - --port={{ .Values.containerPorts.metrics }}
            - --webhook-port={{ .Values.webhook.port }}
            - --leader-election-lease-name={{ .Values.leaderElection.leaseName }}
            - --leader-election-lease-ttl-seconds={{ .Values.leaderElection.leaseDurationSeconds }}
            - --log-filter={{ .Values.logging.level }}
            - --log-format={{ .Values.logging.format }}
            {{- with .Values.tracing }}
            {{- if .enabled }}
            - --tracing-url=http://{{ .service }}.{{ .namespace }}.svc:{{ .port }}
            - --sample-ratio={{ .sampleRatio }}
            {{- end }}
            {{- end }}
            {{- if $tlsSecret }}
            - --tls-cert=/etc/kaniward/tls/tls.crt
            - --tls-key=/etc/kaniward/tls/tls.key
            - --tls-ca=/etc/kaniward/tls/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
            - {name: metrics, containerPort: {{ .Values.containerPorts.metrics }}}
          {{- range $key := list "envFrom" "resources" "lifecycle" "readinessProbe" "livenessProbe" }}
          {{- with get $.Values $key }}
          {{- dict $key . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          {{- with .Values.containerSecurityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- if $tlsSecret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/kaniward/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ $tlsSecret }}
      {{- end }}
