{{- /* Extends Kubernetes' built-in view, edit and admin roles to SubChains and Committers. */}}
{{- if .Values.crds.install }}
{{- range $role, $verbs := dict
  "view" (list "get" "list" "watch")
  "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: selvage-{{ $role }}
  labels:
    {{- include "selvage.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [selvage.dev]
    resources: [subchains, subchains/scale, committers]
    verbs: {{ toJson $verbs }}
{{- end }}
{{- end }}
