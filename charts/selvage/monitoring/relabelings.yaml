# The dashboards and alerts need these labels, in addition to `namespace` and `pod`.
- {action: replace, targetLabel: job, replacement: selvage}
- action: replace
  targetLabel: component
  sourceLabels: [__meta_kubernetes_pod_container_name]
# The name of the pod's SubChain or Committer.
- action: replace
  targetLabel: resource
  sourceLabels: [__meta_kubernetes_pod_label_selvage_dev_subchain, __meta_kubernetes_pod_label_selvage_dev_committer]
  regex: ;?([^;]+);?
