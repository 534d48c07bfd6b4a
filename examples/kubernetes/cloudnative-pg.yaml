# PostgreSQL with failover, for production.yaml. CloudNativePG's operator writes the Secrets
# ledger-app and ledger-ca.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: ledger
spec:
  instances: 3
  storage: {size: 100Gi}
  postgresql:
    parameters:
      # Each VC and query pod opens up to 20.
      max_connections: "200"
