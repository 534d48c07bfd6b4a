# The test clusters' kubelets refresh Secrets every 5 s, so a rotation need not take minutes.
certificates:
  propagationDelay: 15s
# The tests stop only worker nodes, so the operator runs on the control-plane node.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
