# A ledger for trials: one ordering pod, and a Committer with a PostgreSQL pod of its own.
apiVersion: selvage.dev/v1alpha1
kind: SubChain
metadata:
  name: logistics
spec: {}
---
apiVersion: selvage.dev/v1alpha1
kind: Committer
metadata:
  name: logistics
spec:
  source:
    subChainRef: {name: logistics}
