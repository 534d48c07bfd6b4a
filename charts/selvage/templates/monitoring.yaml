{{- $name := include "selvage.name" . }}
{{- $labels := include "selvage.labels" . | fromYaml }}

{{- with .Values.podMonitors }}
{{- if .enabled }}
{{- $everywhere := dict "any" true }}
{{- $served := empty $.Values.watchNamespaces | ternary $everywhere (dict "matchNames" $.Values.watchNamespaces) }}
{{- $services := dict "app.kubernetes.io/name" "selvage" "app.kubernetes.io/managed-by" "selvage-operator" }}
{{- range $monitor := list
  (dict "name" $name "pods" (include "selvage.selector" $ | fromYaml) "namespaces" (dict "matchNames" (list $.Release.Namespace)))
  (dict "name" (print $name "-services") "pods" $services "namespaces" $served)
}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $monitor.name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) $labels $.Values.podMonitors.labels | toYaml | nindent 4 }}
spec:
  namespaceSelector: {{ toJson $monitor.namespaces }}
  selector:
    matchLabels: {{ toJson $monitor.pods }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $.Values.podMonitors.interval }}
      relabelings: {{- $.Files.Get "monitoring/relabelings.yaml" | nindent 8 }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $labels .Values.alerts.labels | toYaml | nindent 4 }}
{{- $rules := .Files.Get "monitoring/alerts.yaml" | fromYaml }}
{{- range $rules.groups }}
{{- range .rules }}
{{- with .annotations }}
{{- $_ := set . "runbook_url" (.runbook_url | replace "docs/tasks/alerts.md" $.Values.alerts.runbookUrl) }}
{{- end }}
{{- end }}
{{- end }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}

{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "monitoring/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) $labels $.Values.dashboards.labels | toYaml | nindent 4 }}
  annotations: {{ toJson $.Values.dashboards.annotations }}
data:
  selvage-{{ base $path }}: | {{- $.Files.Get $path | nindent 4 }}
{{- end }}
{{- end }}
