apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "selvage.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selvage.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "selvage.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "selvage.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "selvage.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- if not (include "selvage.platformUserIds" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "selvage.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [selvage-operator, run]
          args:
            - {{ print "--image=" (include "selvage.image" .) | quote }}
            - {{ print "--postgres-image=" .Values.postgresImage | quote }}
            {{- with .Values.watchNamespaces }}
            - --watch-namespaces={{ join "," . }}
            {{- end }}
            - --lease={{ include "selvage.name" . }}
            - --cluster-domain={{ .Values.clusterDomain }}
            - --certificate-lifetime={{ .Values.certificates.lifetime }}
            - --propagation-delay={{ .Values.certificates.propagationDelay }}
            {{- if include "selvage.platformUserIds" . }}
            - --platform-user-ids
            {{- end }}
            - --log-level={{ .Values.logging.level }}
            - --log-format={{ .Values.logging.format }}
            - --monitoring=:8080
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with .Values.traces.endpoint | default (.Values.jaeger.enabled | ternary (include "selvage.jaegerUrl" .) "") }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ $.Values.traces.protocol | default "grpc" }}}
            - {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
            - {name: OTEL_TRACES_SAMPLER_ARG, value: {{ quote $.Values.traces.sampleRatio }}}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "k8s.namespace.name=$(POD_NAMESPACE),k8s.pod.name=$(POD_NAME)"}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The operator writes a resource's client certificate here while it calls that resource's pods.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
