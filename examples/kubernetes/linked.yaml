# Two chains that can commit together, and that record their heads on a third.
apiVersion: selvage.dev/v1alpha1
kind: SubChain
metadata: {name: main}
spec: {}
---
apiVersion: selvage.dev/v1alpha1
kind: SubChain
metadata: {name: factory}
spec:
  anchor: {name: main}
  peers: [{name: warehouse}]
---
apiVersion: selvage.dev/v1alpha1
kind: SubChain
metadata: {name: warehouse}
spec:
  anchor: {name: main, interval: 10s}
  peers: [{name: factory}]
  certification:
    rules: [{expression: "event.event_type != 'shipped'", message: a warehouse only receives}]
