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
