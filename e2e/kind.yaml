apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
kubeadmConfigPatches:
  # The same as devcluster's, for the tests that rotate Secrets.
  - |
    kind: KubeletConfiguration
    syncFrequency: 5s
