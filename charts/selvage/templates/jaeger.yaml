{{- if .Values.jaeger.enabled }}
{{- $name := include "selvage.jaeger" . }}
{{- $selector := dict "app.kubernetes.io/name" "jaeger" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict "app.kubernetes.io/managed-by" .Release.Service) $selector }}
{{- $config := .Files.Get "monitoring/jaeger.yaml" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
data:
  config.yaml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  # Two pods at once would each receive only a part of every trace.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      annotations: {selvage.dev/config-digest: {{ sha256sum $config | quote }}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "selvage.platformUserIds" .) }}
        runAsUser: 10001
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jaeger
          image: {{ .Values.jaeger.image | quote }}
          args: [--config=/etc/jaeger/config.yaml]
          # The UI has no login, so it stays on loopback, where only `kubectl port-forward` reaches it.
          env:
            - {name: OTLP_ADDRESS, value: ":4317"}
            - {name: OTLP_HTTP_ADDRESS, value: ":4318"}
          ports:
            - {name: otlp, containerPort: 4317, protocol: TCP}
            - {name: otlp-http, containerPort: 4318, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: otlp}
            periodSeconds: 2
          resources: {{ toJson .Values.jaeger.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/jaeger, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: otlp, port: 4317, targetPort: otlp, protocol: TCP, appProtocol: grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http, protocol: TCP, appProtocol: http}
{{- end }}
