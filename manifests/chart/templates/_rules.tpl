{{/* The RBAC rules of each part of jobgate. src/admission/needs.ts lists the same, and a test compares the two. */}}

{{- define "jobgate.audits" -}}
{{ if not (regexMatch "^0+[a-z]*$" (toString .Values.audit.interval)) }}true{{ end }}
{{- end }}

{{/* In the ClusterRole, or in a Role in each of migrations.namespaces. */}}
{{- define "jobgate.rules.migrations" -}}
{{- $mode := include "jobgate.mode" .Values.migrations -}}
# A hold outlives the mode that imposed it, so releasing Jobs and looking after orphaned pods is granted in each.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [get, list, create, patch]
# So does a gate. These show a rollback, and a migration that needs the pods that wait for it.
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get]
- apiGroups: [""]
  resources: [services]
  verbs: [list]
{{- if ne $mode "off" }}
# A migration's inputs, quotas, and what waits for a Job by name.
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
# Helm's records, and under inputs: All the Secrets that a migration reads.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
{{- end }}
{{- end }}
{{- if eq $mode "enforce" }}
# Replacing runs. update is only ever used in a dry run, and so is create under createJobs=false.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create, update]
# A stand-in shows a succeeded pod, for waiters that count them.
- apiGroups: [batch]
  resources: [jobs/status]
  verbs: [patch]
# Noticing that an input has changed. jobgate watches the metadata alone.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
- apiGroups: [migrations.jobgate.io]
  resources: [migrations]
  verbs: [get, list, create, update, patch, delete]
{{- end }}
{{- end }}

{{/* In the ClusterRole, or in a Role in each of gitrepos.namespaces. */}}
{{- define "jobgate.rules.gitrepos" -}}
{{- $mode := include "jobgate.mode" .Values.gitrepos -}}
{{- if ne $mode "off" -}}
# The GitRepo guard: whether a status has its Job.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list]
{{- if include "jobgate.audits" . }}
- apiGroups: [fleet.cattle.io]
  resources: [gitrepos, bundles]
  verbs: [list]
{{- end }}
{{- end }}
{{- if eq $mode "enforce" }}
- apiGroups: [fleet.cattle.io]
  resources: [gitrepos/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [get, create, patch]
{{- end }}
{{- end }}

{{/* What no Role can grant, and the releases rule, which cannot be confined. */}}
{{- define "jobgate.rules.cluster" -}}
{{- $migrations := include "jobgate.mode" .Values.migrations }}
{{- $gitrepos := include "jobgate.mode" .Values.gitrepos }}
{{- $releases := include "jobgate.mode" .Values.releases }}
{{- $audits := include "jobgate.audits" . -}}
# Its own webhook configurations: their selectors, the CA bundle and the path.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [jobgate]
  verbs: [get, list, watch{{ if not (include "jobgate.isInjected" .) }}, patch{{ end }}]
# A namespace's labels, and its policies for migrations.
- apiGroups: [""]
  resources: [namespaces]
  {{- with .Values.migrations.namespaces }}
  resourceNames: {{ toJson . }}
  {{- end }}
  {{- if eq $migrations "enforce" }}
  verbs: [get, list, watch]
  {{- else if and (eq $migrations "warn") $audits (not .Values.migrations.namespaces) }}
  verbs: [get, list]
  {{- else }}
  verbs: [get]
  {{- end }}
{{- if eq $migrations "enforce" }}
# Whether the writer of a Job may do what jobgate is about to do for them.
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
- apiGroups: [""]
  resources: [namespaces]
  {{- with .Values.gitrepos.namespaces }}
  resourceNames: {{ toJson . }}
  {{- end }}
  verbs: [get]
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
- apiGroups: [""]
  resources: [events]
  verbs: [get, create, patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- else if and (eq $releases "warn") $audits }}
- apiGroups: [fleet.cattle.io]
  resources: [bundledeployments]
  verbs: [list]
{{- end }}
{{- end }}

{{/* In jobgate's own namespace. */}}
{{- define "jobgate.rules.own" -}}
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
  verbs: [get, patch{{ if include "jobgate.audits" . }}, list{{ end }}]
# The templates whose pods no longer wait.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, patch]
{{- if eq (include "jobgate.mode" .Values.releases) "enforce" }}
# Handover notes.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch, delete]
{{- end }}
{{- end }}

{{/* In each of releases.agentNamespaces. */}}
{{- define "jobgate.rules.impersonate" -}}
# A release is retired as the service account that deployed its successor.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [impersonate]
{{- end }}
