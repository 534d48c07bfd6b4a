apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/component: hook-d24f1f
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: logistics
  name: logistics-hook-d24f1f
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: logistics
    uid: uid
spec:
  ingress:
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: selvage
      podSelector:
        matchLabels:
          app.kubernetes.io/name: selvage-operator
    ports:
    - port: 2122
      protocol: TCP
  podSelector:
    matchLabels:
      app.kubernetes.io/component: hook-d24f1f
      selvage.dev/subchain: logistics
  policyTypes:
  - Ingress
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  labels:
    app.kubernetes.io/component: hook-d24f1f
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: logistics
  name: logistics-hook-d24f1f
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: logistics
    uid: uid
spec:
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Retain
    whenScaled: Retain
  podManagementPolicy: Parallel
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: hook-d24f1f
      selvage.dev/subchain: logistics
  serviceName: logistics-hook-d24f1f
  template:
    metadata:
      annotations:
        selvage.dev/config-digest: 6b86b273ff34fce19d6b804eff5a3f57
      labels:
        app.kubernetes.io/component: hook-d24f1f
        app.kubernetes.io/managed-by: selvage-operator
        app.kubernetes.io/name: selvage
        selvage.dev/subchain: logistics
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: hook-d24f1f
                  selvage.dev/subchain: logistics
              topologyKey: kubernetes.io/hostname
            weight: 100
      automountServiceAccountToken: false
      containers:
      - args:
        - event
        - forward
        - --to=http://erp:8080/hooks/ledger
        - --secret-file=/etc/selvage/receiver/secret
        - --data=/var/lib/selvage/forwarder
        - --status=committed
        - --monitoring=:2122
        - --log-level=info
        - --log-format=text
        - --chain=logistics
        - --url=https://logistics-ordering.ledger.svc:2661
        - --ca-cert=/etc/selvage/feed/ca.crt
        env:
        - name: SELVAGE_API_KEY
          valueFrom:
            secretKeyRef:
              key: feed-key
              name: logistics-api-keys
        image: selvage:0.2.0
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 10
          timeoutSeconds: 5
        name: hook-d24f1f
        ports:
        - containerPort: 2122
          name: metrics
          protocol: TCP
        readinessProbe:
          failureThreshold: 3
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 50m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/selvage/receiver
          name: receiver
          readOnly: true
        - mountPath: /etc/selvage/feed
          name: feed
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
            app.kubernetes.io/component: hook-d24f1f
            selvage.dev/subchain: logistics
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - name: receiver
        projected:
          defaultMode: 288
          sources:
          - secret:
              items:
              - key: secret
                path: secret
              name: erp-webhook
      - name: feed
        projected:
          defaultMode: 288
          sources:
          - configMap:
              name: selvage-ca-bundle
      - emptyDir: {}
        name: tmp
  updateStrategy:
    type: OnDelete
  volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      labels:
        app.kubernetes.io/component: hook-d24f1f
        app.kubernetes.io/managed-by: selvage-operator
        app.kubernetes.io/name: selvage
        selvage.dev/subchain: logistics
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      resources:
        requests:
          storage: 1Gi
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/component: hook-9261ce
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: logistics
  name: logistics-hook-9261ce
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: logistics
    uid: uid
spec:
  ingress:
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: selvage
      podSelector:
        matchLabels:
          app.kubernetes.io/name: selvage-operator
    ports:
    - port: 2122
      protocol: TCP
  podSelector:
    matchLabels:
      app.kubernetes.io/component: hook-9261ce
      selvage.dev/subchain: logistics
  policyTypes:
  - Ingress
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  labels:
    app.kubernetes.io/component: hook-9261ce
    app.kubernetes.io/managed-by: selvage-operator
    app.kubernetes.io/name: selvage
    selvage.dev/subchain: logistics
  name: logistics-hook-9261ce
  ownerReferences:
  - apiVersion: selvage.dev/v1alpha1
    controller: true
    kind: SubChain
    name: logistics
    uid: uid
spec:
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Retain
    whenScaled: Retain
  podManagementPolicy: Parallel
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: hook-9261ce
      selvage.dev/subchain: logistics
  serviceName: logistics-hook-9261ce
  template:
    metadata:
      annotations:
        selvage.dev/config-digest: 6b86b273ff34fce19d6b804eff5a3f57
      labels:
        app.kubernetes.io/component: hook-9261ce
        app.kubernetes.io/managed-by: selvage-operator
        app.kubernetes.io/name: selvage
        selvage.dev/subchain: logistics
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: hook-9261ce
                  selvage.dev/subchain: logistics
              topologyKey: kubernetes.io/hostname
            weight: 100
      automountServiceAccountToken: false
      containers:
      - args:
        - event
        - forward
        - --to-file=/etc/selvage/receiver/url
        - --secret-file=/etc/selvage/receiver/secret
        - --data=/var/lib/selvage/forwarder
        - --status=committed
        - --monitoring=:2122
        - --log-level=info
        - --log-format=text
        - --to-ca-cert=/etc/selvage/receiver/ca.crt
        - --cursor=now
        - --entity-prefix=PALLET-
        - --event-type=shipped
        - --chain=logistics
        - --url=https://logistics-ordering.ledger.svc:2661
        - --ca-cert=/etc/selvage/feed/ca.crt
        env:
        - name: SELVAGE_API_KEY
          valueFrom:
            secretKeyRef:
              key: feed-key
              name: logistics-api-keys
        image: selvage:0.2.0
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 10
          timeoutSeconds: 5
        name: hook-9261ce
        ports:
        - containerPort: 2122
          name: metrics
          protocol: TCP
        readinessProbe:
          failureThreshold: 3
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 50m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/selvage/receiver
          name: receiver
          readOnly: true
        - mountPath: /etc/selvage/feed
          name: feed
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
            app.kubernetes.io/component: hook-9261ce
            selvage.dev/subchain: logistics
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - name: receiver
        projected:
          defaultMode: 288
          sources:
          - secret:
              items:
              - key: url
                path: url
              name: crm-webhook
          - secret:
              items:
              - key: secret
                path: secret
              name: crm-webhook
          - secret:
              items:
              - key: ca.crt
                path: ca.crt
              name: crm-webhook
      - name: feed
        projected:
          defaultMode: 288
          sources:
          - configMap:
              name: selvage-ca-bundle
      - emptyDir: {}
        name: tmp
  updateStrategy:
    type: OnDelete
  volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      labels:
        app.kubernetes.io/component: hook-9261ce
        app.kubernetes.io/managed-by: selvage-operator
        app.kubernetes.io/name: selvage
        selvage.dev/subchain: logistics
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      resources:
        requests:
          storage: 1Gi
