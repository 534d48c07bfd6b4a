# A Committer for a Fabric-X channel, on the database of cloudnative-pg.yaml. First create its Secrets:
#
#   kubectl create secret generic channel-config --from-file=config.block=genesis.block
#   kubectl create secret generic committer-msp \
#     --from-file=cert.pem=msp/signcerts/cert.pem --from-file=key.pem=msp/keystore/priv_sk
#   kubectl create secret tls committer-tls --cert=tls/client.crt --key=tls/client.key
apiVersion: selvage.dev/v1alpha1
kind: Committer
metadata:
  name: channel
spec:
  source:
    orderer:
      configBlockSecretRef: {name: channel-config}
      mspID: Org1MSP
      mspSecretRef: {name: committer-msp}
      clientCertificateSecretRef: {name: committer-tls}
  database:
    secretRef: {name: ledger-app, key: uri}
    querySecretRef: {name: ledger-reader, key: uri} # a role that cannot write
    caSecretRef: {name: ledger-ca}
  verifier: {replicas: 2}
  vc: {replicas: 2}
