# PostgreSQL with failover, for production.yaml. CloudNativePG's operator writes the Secrets
# ledger-app and ledger-ca. First create the Secret of the query pods' read-only role:
#
#   PASSWORD=$(openssl rand -hex 24)
#   kubectl create secret generic ledger-reader --type=kubernetes.io/basic-auth \
#     --from-literal=username=reader --from-literal=password="$PASSWORD" \
#     --from-literal=uri="postgresql://reader:$PASSWORD@ledger-rw:5432/app"
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: ledger
spec:
  instances: 3
  storage: {size: 100Gi}
  managed:
    roles:
      - {name: reader, login: true, inRoles: [pg_read_all_data], passwordSecret: {name: ledger-reader}}
  postgresql:
    parameters:
      # Each VC and query pod opens up to 20 connections.
      max_connections: "200"
