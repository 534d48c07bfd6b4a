# The test clusters' kubelets refresh Secrets every 5 s, so a rotation need not take minutes.
certificates:
  propagationDelay: 15s
# The tests take only workers away.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
