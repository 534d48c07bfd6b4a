apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "selvage.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selvage.labels" . | nindent 4 }}
{{- /* One ClusterRole, or a Role in each namespace that is served. */}}
{{- range $namespace := .Values.watchNamespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "selvage.wideName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "selvage.labels" $ | nindent 4 }}
rules:
  # The operator reads the resources, and writes only their statuses.
  - apiGroups: [selvage.dev]
    resources: [subchains, committers]
    verbs: [list, watch]
  - apiGroups: [selvage.dev]
    resources: [subchains/status, committers/status]
    verbs: [patch]
  # The children that the operator creates, updates and prunes.
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: &own [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: *own
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: *own
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: *own
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: *own
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: *own
  # Identities, keys and certificates, both generated ones and those that specs refer to. The
  # operator never deletes a Secret, but the admission plugin OwnerReferencesPermissionEnforcement
  # requires that permission for changing a Secret's owner.
  - apiGroups: [""]
    resources: [secrets]
    verbs: *own
  # The operator deletes a StatefulSet's outdated pods during a rollout.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  # The operator expands claims, and creates the one that a restore fills. It cannot delete any.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "selvage.wideName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "selvage.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "selvage.wideName" $ }}
{{ include "selvage.subjects" $ }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "selvage.name" . }}-election
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selvage.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "selvage.name" . }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "selvage.name" . }}-election
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selvage.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "selvage.name" . }}-election
{{ include "selvage.subjects" . }}
