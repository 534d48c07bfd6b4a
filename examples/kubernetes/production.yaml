# A replicated ledger on your own PostgreSQL. cloudnative-pg.yaml provides the three Secrets that it
# refers to, and ingress.yaml exposes it to clients.
apiVersion: selvage.dev/v1alpha1
kind: SubChain
metadata:
  name: logistics
spec:
  replicas: 3
  version: 0.2.0 # so that upgrading the operator does not roll the chain
  storage: {size: 100Gi}
  batching: {blockSize: 500, batchTimeout: 500ms}
  certification:
    rules:
      - expression: "!has(event.details.weight) || event.details.weight > 0"
        message: weight must be positive
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 1Gi}
  logging: {format: JSON}
  networkPolicy:
    allowFrom:
      clients:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
      metrics:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
---
apiVersion: selvage.dev/v1alpha1
kind: Committer
metadata:
  name: logistics
spec:
  source:
    subChainRef: {name: logistics}
  version: 0.2.0
  database:
    secretRef: {name: ledger-app, key: uri}
    querySecretRef: {name: ledger-reader, key: uri} # a role that cannot write
    caSecretRef: {name: ledger-ca}
  sidecar:
    storage: {size: 100Gi}
    resources:
      requests: {cpu: 500m, memory: 1Gi}
  coordinator:
    resources:
      requests: {cpu: 500m, memory: 1Gi}
  verifier:
    autoscaling: {minReplicas: 2, maxReplicas: 8}
    resources:
      requests: {cpu: "1", memory: 256Mi}
  vc:
    replicas: 2
    resources:
      requests: {cpu: 500m, memory: 512Mi}
  query:
    replicas: 2
  logging: {format: JSON}
  networkPolicy:
    allowFrom:
      clients:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
      metrics:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
