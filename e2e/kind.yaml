apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    # It runs pods too, as devcluster's first node does.
    kubeadmConfigPatches:
      - |
        kind: InitConfiguration
        nodeRegistration: {taints: []}
  - role: worker
  - role: worker
kubeadmConfigPatches:
  # The same as devcluster's, for the tests that rotate Secrets.
  - |
    kind: KubeletConfiguration
    syncFrequency: 5s
