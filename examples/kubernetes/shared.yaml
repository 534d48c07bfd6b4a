# A chain that several parties use: workloads with their ServiceAccounts, people through single
# sign-on, a member organisation, and a witness. Create the Secrets `acme` and `console-client`, and
# replace the provider and the witness with your own.
apiVersion: selvage.dev/v1alpha1
kind: SubChain
metadata:
  name: orders
spec:
  replicas: 3
  access:
    serviceAccounts:
      - name: erp
        permissions: [events, read]
        entityPrefixes: [ACME-]
    issuers:
      - name: corp
        url: https://login.example.com/realms/acme
        grants:
          - claims: {groups: [quality]}
            permissions: [read]
        console:
          clientID: selvage-console
          clientSecretRef: {name: console-client}
          redirectURL: https://ledger.example.com/sign-in/callback
          scopes: [groups]
  organisations:
    - name: Acme
      secretRef: {name: acme} # ca.crt, and optionally ca.crl
  witnesses:
    - url: https://witness.example.com
      key: witness.example.com+c8020881+BFDYWOCYXsx/YEGKrwzFq1h/QsJXCohAlanozKzQ9lRc
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: erp
---
# A workload that writes an event with its own token, and holds no secret.
apiVersion: batch/v1
kind: Job
metadata:
  name: erp
spec:
  template:
    spec:
      serviceAccountName: erp
      restartPolicy: OnFailure
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: erp
          image: selvage:0.2.0
          args: [event, send, ACME-1, packed, --chain=orders, --wait=ordered]
          env:
            - {name: SELVAGE_URL, value: "https://orders-ordering:2661"}
            - {name: SELVAGE_TOKEN_FILE, value: /ledger/token}
            - {name: SELVAGE_CA_CERT, value: /ledger/ca.crt}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: ledger, mountPath: /ledger}]
      volumes:
        - name: ledger
          projected:
            sources:
              - configMap: {name: selvage-ca-bundle}
              # The audience is the chain's status.audience, here for the namespace `default`.
              - serviceAccountToken: {audience: orders-ordering.default.svc, path: token}
