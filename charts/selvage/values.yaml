# One image holds the operator and every service. Resources that pin no image or version run it too.
image:
  repository: selvage
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# For the operator's own pods. A resource names its own in spec.pod.imagePullSecrets.
imagePullSecrets: []
# The image for trial databases.
postgresImage: postgres:17

# The namespaces to serve, with rights in those alone. Empty means the whole cluster.
watchNamespaces: []
clusterDomain: cluster.local
# Leave user ids to the platform. On OpenShift this is so even if it is false.
platformUserIds: false

crds:
  # They upgrade with the chart, and stay when it is uninstalled.
  install: true

certificates:
  # A pod's certificate is renewed after two thirds of this.
  lifetime: 90d
  # The longest that the kubelet takes to bring a changed Secret to a pod, with room to spare.
  propagationDelay: 3m

logging:
  level: info
  format: text

# The operator's own traces. A resource names its collector in spec.telemetry.
traces:
  # A collector's port for OTLP over gRPC. Empty means the Jaeger below if it is enabled, or else none.
  endpoint: ""
  # The share of passes over a resource to trace.
  sampleRatio: 0.1

# A Jaeger for trials. It keeps the newest 5,000 traces in memory, and takes spans from any pod.
jaeger:
  enabled: false
  image: jaegertracing/jaeger:2.12.0
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 1Gi}

# These two need the Prometheus operator's definitions. Its Prometheus may select them by labels.
podMonitors:
  enabled: false
  labels: {}
  interval: 30s
alerts:
  enabled: false
  labels: {}
  # Where your people can read Selvage's docs/tasks/alerts.md.
  runbookUrl: docs/tasks/alerts.md

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# One leads at a time; more make for a quicker takeover.
replicas: 1
resources:
  # It needs far less at rest, but with a smaller share of a busy node it can lose its lease.
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 256Mi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
