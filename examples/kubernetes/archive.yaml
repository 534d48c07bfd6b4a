# A ledger whose volumes stay small, whose bucket is also its backup, and whose personal data can be
# erased. Replace the bucket with your own, and create its Secret:
#
#   kubectl create secret generic bucket \
#     --from-literal AWS_ACCESS_KEY_ID=... --from-literal AWS_SECRET_ACCESS_KEY=...
apiVersion: selvage.dev/v1alpha1
kind: SubChain
metadata:
  name: deliveries
spec:
  replicas: 3
  storage: {size: 50Gi}
  archive:
    url: s3://ledgers/production
    region: eu-west-1
    secretRef: {name: bucket}
    keepBytes: 20Gi
    check: {schedule: "0 2 1 * *"} # reads the whole archive once a month
  erasable: [driver, phone]
  access:
    serviceAccounts:
      - name: privacy-desk
        permissions: [erase, read]
---
apiVersion: selvage.dev/v1alpha1
kind: Committer
metadata:
  name: deliveries
spec:
  source:
    subChainRef: {name: deliveries}
  sidecar:
    storage: {size: 20Gi} # it keeps half of this, and reads older blocks from the chain
