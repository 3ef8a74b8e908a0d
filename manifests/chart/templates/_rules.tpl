{{/* The RBAC rules of each part of jobgate. src/admission/needs.ts lists the same, and a test compares the two. */}}

{{- define "jobgate.audits" -}}
{{ if not (regexMatch "^0+[a-z]*$" (toString .Values.audit.interval)) }}true{{ end }}
{{- end }}

{{/* Reads that show no Secret and no ConfigMap. In the ClusterRole, or in a Role in each of migrations.namespaces. */}}
{{- define "jobgate.rules.migrations" -}}
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [migrations.jobgate.io]
  resources: [migrations]
  verbs: [get, list]
# These show a workload's release, a rollback, a pod that is refused, and a migration that needs the pods that wait.
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [get]
- apiGroups: [""]
  resources: [events, services]
  verbs: [list]
{{- if ne (include "jobgate.mode" .Values.migrations) "off" }}
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list]
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [get]
{{- end }}
{{- if .Values.migrations.namespaces }}
{{ include "jobgate.rules.enabled" . }}
{{- else }}
# jobgate binds itself the other role in each enabled namespace. The fence allows no other binding.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [jobgate-enabled]
  verbs: [get, bind]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [create]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  resourceNames: [jobgate-enabled]
  verbs: [get, list, watch, delete]
{{- end }}
{{- end }}

{{/* In an enabled namespace alone. A declared Job and a gate outlive the mode that made them, so each mode may write. */}}
{{- define "jobgate.rules.enabled" -}}
{{- $mode := include "jobgate.mode" .Values.migrations -}}
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create, patch, delete]
- apiGroups: [batch]
  resources: [jobs/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [patch, delete]
- apiGroups: [migrations.jobgate.io]
  resources: [migrations]
  verbs: [create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [get, create, patch]
{{- if ne $mode "off" }}
# A migration's inputs, and Helm's records.
- apiGroups: [""]
  resources: [configmaps{{ if .Values.migrations.readHelmRecords }}, secrets{{ end }}]
  verbs: [get, list, watch]
{{- end }}
{{- if eq $mode "enforce" }}
# Only ever in a dry run, which asks whether the API server would take a change.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [update]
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
  verbs: [get, list, watch]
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
