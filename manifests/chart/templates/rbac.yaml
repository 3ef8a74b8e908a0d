{{- /* The rules themselves are in _rules.tpl. A role with no namespace is a ClusterRole. */}}
{{- $everywhere := list (include "jobgate.rules.cluster" .) }}
{{- $roles := list (dict "name" "jobgate" "namespace" .Release.Namespace "rules" (include "jobgate.rules.own" .)) }}
{{- range $rule := list "migrations" "gitrepos" }}
{{- with $rules := include (print "jobgate.rules." $rule) $ }}
{{- range (get $.Values $rule).namespaces }}
{{- $roles = append $roles (dict "name" (print "jobgate-" $rule) "namespace" . "rules" $rules) }}
{{- else }}
{{- $everywhere = append $everywhere $rules }}
{{- end }}
{{- end }}
{{- end }}
{{- if eq (include "jobgate.mode" .Values.releases) "enforce" }}
{{- range .Values.releases.agentNamespaces }}
{{- $roles = append $roles (dict "name" "jobgate-impersonate" "namespace" . "rules" (include "jobgate.rules.impersonate" $)) }}
{{- end }}
{{- end }}

{{- if include "jobgate.isOn" (.Values.rbac).create }}
{{- range $role := prepend $roles (dict "name" "jobgate" "rules" (join "\n" $everywhere)) }}
{{- $kind := ternary "ClusterRole" "Role" (empty $role.namespace) }}
{{- $metadata := set (pick $role "name" "namespace") "labels" (include "jobgate.labels" $ | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- $role.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role.name }} }
subjects: [{ kind: ServiceAccount, name: {{ include "jobgate.serviceAccount" $ | quote }}, namespace: {{ $.Release.Namespace | quote }} }]
{{- end }}
{{- end }}
{{- if include "jobgate.isOn" (.Values.rbac).create }}
{{- if not .Values.migrations.namespaces }}
---
# The chart binds this role nowhere.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobgate-enabled
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  {{- include "jobgate.rules.enabled" . | nindent 2 }}
{{- end }}
---
# Lets `jobgate status` and `jobgate wait` tell anyone that there is no leader.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jobgate-leader
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [jobgate]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: jobgate-leader
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobgate-leader }
subjects: [{ apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated" }]
{{- end }}
