# One image contains the operator and every service. Resources that set neither spec.image nor
# spec.version run it too.
image:
  repository: selvage
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# Pull secrets for the chart's own pods. A resource sets its own in spec.pod.imagePullSecrets.
imagePullSecrets: []
# The image for trial databases.
postgresImage: postgres:17

# The namespaces whose resources the operator manages. It gets permissions only in those. Empty
# means the whole cluster.
watchNamespaces: []
clusterDomain: cluster.local
# Set no user IDs in pods, so that the platform can assign them. On OpenShift this applies even if
# it is false.
platformUserIds: false

crds:
  # Install the CRDs. They are upgraded with the chart, and are kept when it is uninstalled.
  install: true

certificates:
  # How long a pod's certificate is valid. It is renewed after two thirds of that time.
  lifetime: 90d
  # An upper bound on the time that the kubelet takes to update a mounted Secret.
  propagationDelay: 3m

logging:
  level: info
  format: text

# The operator's own traces. A resource names its collector in spec.telemetry.
traces:
  # The URL of an OTLP collector. Empty means the Jaeger below if it is enabled, and otherwise no
  # traces.
  endpoint: ""
  # grpc, usually on port 4317, or http/protobuf, usually on port 4318.
  protocol: grpc
  # The fraction of reconciliations to trace.
  sampleRatio: 0.1

# A Jaeger for trials. It keeps the newest 5,000 traces in memory, and accepts spans from any pod.
jaeger:
  enabled: false
  image: jaegertracing/jaeger:2.12.0
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 1Gi}

# podMonitors and alerts need the Prometheus operator's CRDs. Set their labels if your Prometheus
# selects them by label.
podMonitors:
  enabled: false
  labels: {}
  interval: 30s
alerts:
  enabled: false
  labels: {}
  # The URL at which your on-call engineers can read Selvage's docs/tasks/alerts.md.
  runbookUrl: docs/tasks/alerts.md

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# The number of operator pods. Only the leader acts, and a standby takes over sooner than a new pod
# can.
replicas: 1
resources:
  # An idle operator needs far less CPU, but with a smaller request it can lose its Lease on a busy
  # node.
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 256Mi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
