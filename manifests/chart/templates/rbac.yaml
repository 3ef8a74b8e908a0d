{{- $migrations := include "jobgate.mode" .Values.migrations }}
{{- $gitrepos := include "jobgate.mode" .Values.gitrepos }}
{{- $releases := include "jobgate.mode" .Values.releases }}
{{- $audits := not (regexMatch "^0+[a-z]*$" (toString .Values.audit.interval)) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobgate
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  # The CA bundle and the path.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [jobgate]
    verbs: [get, list, watch, patch]
  {{- if has "enforce" (list $migrations $gitrepos $releases) }}
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, patch]
  {{- end }}
  {{- if or (ne $migrations "off") (ne $gitrepos "off") }}
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list]
  {{- end }}
  {{- if ne $migrations "off" }}
  # Migrations: the policy, running containers, quotas, and what waits for a Job by name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods, resourcequotas]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [list]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get]
  {{- if .Values.migrations.readHelmRecords }}
  # Helm's records. jobgate asks for their metadata alone, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  {{- end }}
  {{- end }}
  {{- if eq $migrations "enforce" }}
  # Replacing and tidying runs. update is only ever used in a dry run.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [watch, create, update, patch, delete]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
  {{- if ne $gitrepos "off" }}
  # The GitRepo guard: whether Fleet is new enough.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [gitrepos.fleet.cattle.io]
    verbs: [get]
  {{- end }}
  {{- if eq $gitrepos "enforce" }}
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos/status]
    verbs: [patch]
  {{- end }}
  {{- if ne $releases "off" }}
  # Releases: a record names its bundle only in its payload.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list]
  {{- end }}
  {{- if $audits }}
  # The audit.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  {{- if ne $migrations "off" }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  {{- end }}
  {{- if ne $gitrepos "off" }}
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos, bundles]
    verbs: [list]
  {{- end }}
  {{- if ne $releases "off" }}
  - apiGroups: [fleet.cattle.io]
    resources: [bundledeployments]
    verbs: [list]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: jobgate
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: jobgate }
subjects: [{ kind: ServiceAccount, name: jobgate, namespace: {{ .Release.Namespace | quote }} }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [jobgate-certs]
    verbs: [get, list, watch, patch]
  {{- with include "jobgate.tlsSecret" . }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote . }}]
    verbs: [get, list, watch]
  {{- end }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [jobgate]
    verbs: [get, list, patch]
  {{- if eq $releases "enforce" }}
  # Handover notes.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobgate }
subjects: [{ kind: ServiceAccount, name: jobgate, namespace: {{ .Release.Namespace | quote }} }]
{{- if eq $releases "enforce" }}
{{- range .Values.releases.agentNamespaces }}
---
# A release is retired as the service account that deployed its successor.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jobgate-impersonate
  namespace: {{ quote . }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: jobgate-impersonate
  namespace: {{ quote . }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobgate-impersonate }
subjects: [{ kind: ServiceAccount, name: jobgate, namespace: {{ $.Release.Namespace | quote }} }]
{{- end }}
{{- end }}
