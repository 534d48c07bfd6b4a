# The settings of selvage.service. docs/reference/ordering-service.md describes every key.
data-path: /var/lib/selvage
api-keys-path: /etc/selvage/api-keys.json
rest:
  endpoint: :2661
  tls:
    mode: tls
    cert-path: /etc/selvage/server.crt
    key-path: /etc/selvage/server.key
monitoring:
  endpoint: 127.0.0.1:2121
logging:
  logSpec: info
