# One HTTPS address for a ledger's REST routes. Its controller's namespace must be in both
# resources' networkPolicy.allowFrom.clients, as in production.yaml.
#
# The pods serve HTTPS, which the Services say in appProtocol. If your controller does not read
# that, tell it by its own annotation. If it cannot call HTTPS, set rest.plainHTTP on both resources.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: logistics
spec:
  tls:
    - hosts: [ledger.example.com]
      secretName: ledger-example-com
  rules:
    - host: ledger.example.com
      http:
        paths:
          # The SubChain answers this path too. This rule saves a hop, and also works with 0.1.0.
          - path: /api/state
            pathType: Prefix
            backend:
              service: {name: logistics-query, port: {name: rest}}
          - path: /
            pathType: Prefix
            backend:
              service: {name: logistics-ordering, port: {name: rest}}
