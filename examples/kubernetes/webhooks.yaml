# A ledger that delivers its events to two other systems. Create their Secrets first:
#   kubectl create secret generic erp-webhook --from-literal secret="whsec_$(openssl rand -base64 32)"
#   kubectl create secret generic crm-webhook --from-literal secret="whsec_$(openssl rand -base64 32)" \
#     --from-file url=crm.url --from-file ca.crt
apiVersion: selvage.dev/v1alpha1
kind: SubChain
metadata:
  name: logistics
spec:
  webhooks:
    # Every committed event, from the chain's first.
    - name: erp
      url: http://erp:8080/hooks/ledger
      secretRef: {name: erp-webhook}
    # Only new shipments of pallets. The URL contains a token, so it is kept in the Secret.
    - name: crm
      urlSecretRef: {name: crm-webhook}
      secretRef: {name: crm-webhook}
      caSecretRef: {name: crm-webhook}
      entityPrefixes: [PALLET-]
      eventTypes: [shipped]
      cursor: now
---
apiVersion: selvage.dev/v1alpha1
kind: Committer
metadata:
  name: logistics
spec:
  source:
    subChainRef: {name: logistics}
