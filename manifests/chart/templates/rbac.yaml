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
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, patch]
  # A hold outlives the mode that imposed it, so releasing Jobs and looking after orphaned pods is granted in each.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  {{- if ne $migrations "off" }}
  # Migrations: the policy, the inputs, quotas, and what waits for a Job by name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [resourcequotas]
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
  # Replacing runs. update is only ever used in a dry run.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, update]
  # Noticing that a policy or an input has changed. jobgate watches their metadata alone.
  - apiGroups: [""]
    resources: [namespaces, configmaps]
    verbs: [list, watch]
  - apiGroups: [migrations.jobgate.io]
    resources: [migrations]
    verbs: [get, list, create, update, delete]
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
  {{- if eq $releases "enforce" }}
  # Moving a handover on: closing it, and making the agent deploy a reverted release again.
  - apiGroups: [fleet.cattle.io]
    resources: [bundledeployments]
    verbs: [get, list, watch, patch]
  - apiGroups: [fleet.cattle.io]
    resources: [bundledeployments/status]
    verbs: [patch]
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
