# No image is published: build one from the Dockerfile, push it, and name it here.
# Kanidm pods take their agent from the same image.
image:
  repository: kaniward
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Every replica serves admission, and one runs the controllers.
replicas: 2
# Insist on separate nodes, rather than prefer them. Setting affinity replaces either. See values-ha.yaml.
oneReplicaPerNode: false
podDisruptionBudget:
  enabled: false
  minAvailable: 1

nameOverride: ""
fullnameOverride: ""
additionalLabels: {}
clusterDomain: cluster.local

# Work only in these namespaces and in the release's, with Roles there in place of rights on the whole cluster.
watchNamespaces: []
# Name no user or fsGroup in any pod, because the platform assigns them. "auto" means: on OpenShift.
platformAssignsUsers: auto
# For a control plane that cannot reach pods. webhook.port and containerPorts.metrics must be free on the nodes.
hostNetwork: false

crds:
  # Kaniward applies its CRDs at start. If false, apply the output of `kaniward crds` yourself.
  install: true

# Hooks that move persons from Kaniop's misspelled CRD. Without that CRD they do nothing.
crdMigration:
  personAccountPlural:
    enabled: true
    # Kaniop's Deployment. The default is what its chart calls it in this release.
    operatorDeployment: ""
    activeDeadlineSeconds: 900
    verifyTimeoutSeconds: 600
    backoffLimit: 3

deleteGuard:
  # Deleting a Kanidm or one of our CRDs needs the annotation kaniop.rs/allow-delete: "true".
  enabled: true

# How soon a change that is made directly in Kanidm is put right.
idmReconcileIntervalSeconds: 60
# How many identities there is memory for. More are denied. Every 20 members of a group count as one more.
maxIdentities: 150000
# An identity that is deleted and created again within this time gets its entry back unasked.
reviveWindow: 10m

# Logos, from the URLs in resources.
imageDownloads:
  # Whoever can create an OAuth2 client could then make Kaniward call hosts inside your network.
  allowPrivateHosts: false
  # PEM certificates to trust beside the public CAs.
  caBundle: ""

# The servers of Kanidms with spec.external.
externalServers:
  # Whoever can create a Kanidm could then make Kaniward call hosts inside your network.
  allowPrivateHosts: false

webhook:
  port: 8443
  # A Secret with tls.crt, tls.key and ca.crt for <fullname>.<namespace>.svc, used instead of our own CA.
  existingSecret: ""
  certManager:
    # Have cert-manager issue that Secret.
    enabled: false

leaderElection:
  leaseName: kaniop-leader
  leaseDurationSeconds: 15

logging:
  # A level, or directives such as info,kaniward_controller=debug.
  level: info
  # text or json.
  format: text

# Every replica serves /metrics. These add ways to use it; see docs/monitoring.md.
metrics:
  # A Service for it. The ServiceMonitor brings that along.
  enabled: false
  service:
    port: 8080
    labels: {}
    annotations: {}
  serviceMonitor:
    enabled: false
    interval: 30s
    # What your Prometheus selects by, such as release: kube-prometheus-stack.
    labels: {}
  prometheusRules:
    enabled: false
    labels: {}
    # Where your people can read that page.
    runbookUrl: docs/troubleshooting.md
  dashboards:
    enabled: false
    labels:
      grafana_dashboard: "1"

# OTLP over gRPC, without TLS, to <service>.<namespace>.svc.
tracing:
  enabled: false
  service: tempo
  namespace: monitoring
  port: 4317
  sampleRatio: 0.1

networkPolicy:
  enabled: false
  # Who may reach the webhook. No selector matches an API server, so it is anyone unless you list its ipBlocks.
  apiServer: []
  # Who may read the metrics.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # If any rule is listed, Kaniward reaches only these and Kanidm's pods. It needs the API server and DNS.
  egress: []

rbac:
  create: true
serviceAccount:
  create: true
  name: ""
  annotations: {}

# More flags for `kaniward run`. They override those of the chart.
extraArgs: []
env: []
envFrom: []
# The requests suit up to 10,000 identities, and the limit suits maxIdentities. docs/operations.md has a table.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 768Mi
nodeSelector: {}
# By default the replicas prefer separate nodes.
affinity: {}
# Added to that, unless it has a nodeAffinity.
nodeAffinity: {}
tolerations: []
topologySpreadConstraints: []
runtimeClassName: ""
priorityClassName: ""
podAnnotations: {}
deploymentAnnotations: {}
# revisionHistoryLimit: 10
dnsConfig: {}
lifecycle: {}

containerPorts:
  # Plain HTTP, for the probes and /metrics.
  metrics: 8080

securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  seccompProfile:
    type: RuntimeDefault
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /livez, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
