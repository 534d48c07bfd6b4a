{{- define "selvage.name" -}}
{{ .Release.Name | trimSuffix "-operator" }}-operator
{{- end }}

{{/* For what is not in the release's namespace, where another release could have the same name. */}}
{{- define "selvage.wideName" -}}
{{ include "selvage.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "selvage.jaeger" -}}
{{ .Release.Name | trimSuffix "-operator" }}-jaeger
{{- end }}

{{- define "selvage.jaegerUrl" -}}
http://{{ include "selvage.jaeger" . }}.{{ .Release.Namespace }}.svc:4317
{{- end }}

{{- define "selvage.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The NetworkPolicies that the operator writes know its pods by this name. */}}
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

{{/* Not empty where the platform gives pods their user ids, and refuses those that name one. */}}
{{- define "selvage.platformUserIds" -}}
{{- if or .Values.platformUserIds (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}
