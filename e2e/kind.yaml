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
  # Refresh mounted Secrets as often as devcluster does, for the tests that rotate them.
  - |
    kind: KubeletConfiguration
    syncFrequency: 5s
