{{- define "selvage.name" -}}
{{ .Release.Name | trimSuffix "-operator" }}-operator
{{- end }}

{{/* The name of objects outside the release's namespace. It includes that namespace, because
releases in different namespaces may have the same name. */}}
{{- define "selvage.wideName" -}}
{{ include "selvage.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "selvage.jaeger" -}}
{{ .Release.Name | trimSuffix "-operator" }}-jaeger
{{- end }}

{{- define "selvage.jaegerUrl" -}}
http://{{ include "selvage.jaeger" . }}.{{ .Release.Namespace }}.svc:{{ eq .Values.traces.protocol "http/protobuf" | ternary 4318 4317 }}
{{- end }}

{{- define "selvage.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The NetworkPolicies that the operator writes select its pods by this name label. */}}
{{- define "selvage.selector" -}}
app.kubernetes.io/name: selvage-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "selvage.labels" -}}
{{ include "selvage.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "selvage.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "selvage.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Expands to "true" if the platform assigns user IDs and refuses pods that set their own. */}}
{{- define "selvage.platformUserIds" -}}
{{- if or .Values.platformUserIds (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}
