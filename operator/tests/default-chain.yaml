apiVersion: v1
data:
  committers: "1"
  orders-ordering-0: the-claims-uid
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-claims
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-replicas
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
spec:
  clusterIP: None
  ports:
  - name: grpc
    port: 7050
    protocol: TCP
    targetPort: grpc
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: ordering
    selvage.dev/subchain: orders
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-outcomes
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
spec:
  ports:
  - name: grpc
    port: 4001
    protocol: TCP
    targetPort: grpc
  selector:
    selvage.dev/source: orders
---
apiVersion: v1
kind: Service
metadata:
  annotations: {}
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-ordering
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
spec:
  ports:
  - appProtocol: https
    name: rest
    port: 2661
    protocol: TCP
    targetPort: rest
  - name: grpc
    port: 7050
    protocol: TCP
    targetPort: grpc
  selector:
    app.kubernetes.io/component: ordering
    selvage.dev/subchain: orders
  type: ClusterIP
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-state-reads
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
spec:
  ports:
  - name: subchain
    port: 7002
    protocol: TCP
    targetPort: subchain
  selector:
    app.kubernetes.io/component: query
    selvage.dev/serves: orders
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-searches
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
spec:
  ports:
  - name: subchain
    port: 8001
    protocol: TCP
    targetPort: subchain
  selector:
    app.kubernetes.io/component: history
    selvage.dev/serves: orders
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-ordering
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
spec:
  ingress:
  - from:
    - podSelector: {}
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: selvage
      podSelector:
        matchLabels:
          app.kubernetes.io/name: selvage-operator
    ports:
    - port: 7050
      protocol: TCP
    - port: 2661
      protocol: TCP
  podSelector:
    matchLabels:
      app.kubernetes.io/component: ordering
      selvage.dev/subchain: orders
  policyTypes:
  - Ingress
---
apiVersion: v1
data:
  config.yaml: |-
    {
      "api-keys-path": "/etc/selvage/rest/keys.json",
      "chain": "orders",
      "cluster": {
        "managed": true,
        "tls": {
          "ca-cert-paths": [
            "/etc/selvage/tls/ca.crt"
          ],
          "cert-path": "/etc/selvage/tls/tls.crt",
          "key-path": "/etc/selvage/tls/tls.key",
          "mode": "mtls"
        }
      },
      "committer": {
        "endpoint": "orders-outcomes.ledger.svc:4001",
        "tls": {
          "ca-cert-paths": [
            "/etc/selvage/tls/ca.crt"
          ],
          "cert-path": "/etc/selvage/tls/tls.crt",
          "key-path": "/etc/selvage/tls/tls.key",
          "mode": "mtls"
        }
      },
      "committer-count-path": "/etc/selvage/claims/committers",
      "data-path": "/var/lib/selvage",
      "history": {
        "endpoint": "orders-searches.ledger.svc:8001",
        "tls": {
          "ca-cert-paths": [
            "/etc/selvage/tls/ca.crt"
          ],
          "cert-path": "/etc/selvage/tls/tls.crt",
          "key-path": "/etc/selvage/tls/tls.key",
          "mode": "mtls"
        }
      },
      "identity-path": "/etc/selvage/identity",
      "monitoring": {
        "endpoint": ":2121"
      },
      "query": {
        "endpoint": "orders-state-reads.ledger.svc:7002",
        "tls": {
          "ca-cert-paths": [
            "/etc/selvage/tls/ca.crt"
          ],
          "cert-path": "/etc/selvage/tls/tls.crt",
          "key-path": "/etc/selvage/tls/tls.key",
          "mode": "mtls"
        }
      },
      "rest": {
        "clients": {
          "plain-from-loopback": true
        },
        "endpoint": ":2661",
        "tls": {
          "cert-path": "/etc/selvage/tls/tls.crt",
          "key-path": "/etc/selvage/tls/tls.key",
          "mode": "tls"
        }
      },
      "server": {
        "clients": {
          "names": [
            "orders-ordering.ledger.svc",
            "orders-outcomes.ledger.svc",
            "orders-ordering-client"
          ]
        },
        "endpoint": ":7050",
        "tls": {
          "ca-cert-paths": [
            "/etc/selvage/tls/ca.crt"
          ],
          "cert-path": "/etc/selvage/tls/tls.crt",
          "key-path": "/etc/selvage/tls/tls.key",
          "mode": "mtls"
        }
      }
    }
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-ordering
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  labels:
    app.kubernetes.io/component: ordering
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: orders
  name: orders-ordering
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: orders
    uid: uid
spec:
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Retain
    whenScaled: Retain
  podManagementPolicy: Parallel
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: ordering
      selvage.dev/subchain: orders
  serviceName: orders-replicas
  template:
    metadata:
      annotations:
        selvage.dev/config-digest: 7c0f4f78cdfcdc032dc7003c69845023
      labels:
        app.kubernetes.io/component: ordering
        app.kubernetes.io/managed-by: selvage-operator
        app.kubernetes.io/name: selvage
        selvage.dev/identity: ordering
        selvage.dev/subchain: orders
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: ordering
                  selvage.dev/subchain: orders
              topologyKey: kubernetes.io/hostname
            weight: 100
      automountServiceAccountToken: false
      containers:
      - args:
        - start
        - ordering
        - --config
        - /etc/selvage/config/config.yaml
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: SC_ORDERING_VOLUME_NAME_PATH
          value: /etc/selvage/claims/$(POD_NAME)
        image: selvage:0.2.0
        lifecycle:
          preStop:
            sleep:
              seconds: 2
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 10
          timeoutSeconds: 5
        name: ordering
        ports:
        - containerPort: 7050
          name: grpc
          protocol: TCP
        - containerPort: 2661
          name: rest
          protocol: TCP
        - containerPort: 2121
          name: metrics
          protocol: TCP
        readinessProbe:
          failureThreshold: 3
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 50m
            memory: 320Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        startupProbe:
          failureThreshold: 600
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 1
          timeoutSeconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/selvage/tls
          name: tls
          readOnly: true
        - mountPath: /etc/selvage/claims
          name: claims
          readOnly: true
        - mountPath: /etc/selvage/identity
          name: identity
          readOnly: true
        - mountPath: /etc/selvage/rest
          name: rest
          readOnly: true
        - mountPath: /etc/selvage/config
          name: config
          readOnly: true
        - mountPath: /tmp
          name: tmp
        - mountPath: /var/lib/selvage
          name: data
      enableServiceLinks: false
      imagePullSecrets: []
      nodeSelector: {}
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations: []
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: ordering
            selvage.dev/subchain: orders
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - name: tls
        projected:
          defaultMode: 288
          sources:
          - secret:
              items:
              - key: tls.crt
                path: tls.crt
              name: orders-ordering-mtls
          - secret:
              items:
              - key: tls.key
                path: tls.key
              name: orders-ordering-mtls
          - configMap:
              name: selvage-ca-bundle
      - name: claims
        projected:
          defaultMode: 288
          sources:
          - configMap:
              name: orders-claims
      - name: identity
        projected:
          defaultMode: 288
          sources:
          - secret:
              name: orders-ordering-keys
      - name: rest
        projected:
          defaultMode: 288
          sources:
          - secret:
              items:
              - key: keys.json
                path: keys.json
              name: orders-api-keys
      - name: config
        projected:
          defaultMode: 288
          sources:
          - configMap:
              name: orders-ordering
      - emptyDir: {}
        name: tmp
  updateStrategy:
    type: OnDelete
  volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      labels:
        app.kubernetes.io/component: ordering
        app.kubernetes.io/managed-by: selvage-operator
        app.kubernetes.io/name: selvage
        selvage.dev/subchain: orders
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      resources:
        requests:
          storage: 10Gi
