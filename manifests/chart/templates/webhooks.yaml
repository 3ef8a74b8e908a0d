{{- $migrations := include "jobgate.mode" .Values.migrations }}
{{- $gitrepos := include "jobgate.mode" .Values.gitrepos }}
{{- $releases := include "jobgate.mode" .Values.releases }}
{{- /* AKS would otherwise edit the selectors, and Helm 4's next upgrade would meet a conflict. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- if include "jobgate.isInjected" . }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from-secret" (printf "%s/jobgate-certs" .Release.Namespace) }}
{{- end }}
{{- $annotations = mergeOverwrite $annotations (.Values.webhookAnnotations | default dict) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: jobgate
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
  annotations:
    {{- merge (dict "jobgate.io/migrations-mode" $migrations) $annotations | toYaml | nindent 4 }}
webhooks:
  {{- if ne $migrations "off" }}
  {{- $policy := ternary .Values.migrations.failurePolicy "Ignore" (eq $migrations "enforce") }}
  {{- include "jobgate.webhook" (dict "root" . "rule" "migrations" "selector" .Values.migrations.namespaceSelector "namespaces" .Values.migrations.namespaces "failurePolicy" $policy) | nindent 2 }}
  {{- $gate := ternary ((.Values.gate).failurePolicy | default "Ignore") "Ignore" (eq $migrations "enforce") }}
  {{- range $rule, $policy := dict "hooks" "Ignore" "gate" $gate }}
  {{- include "jobgate.webhook" (dict "root" $ "rule" $rule "selector" $.Values.migrations.namespaceSelector "namespaces" $.Values.migrations.namespaces "failurePolicy" $policy) | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if ne $releases "off" }}
  {{- include "jobgate.webhook" (dict "root" . "rule" "bundledeployments" "selector" .Values.releases.clusterNamespaceSelector) | nindent 2 }}
  {{- else if eq $migrations "off" }} []
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: jobgate
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
webhooks:
  {{- if ne $gitrepos "off" }}
  {{- include "jobgate.webhook" (dict "root" . "rule" "gitrepos" "selector" .Values.gitrepos.namespaceSelector "namespaces" .Values.gitrepos.namespaces) | nindent 2 }}
  {{- end }}
  {{- if ne $releases "off" }}
  {{- include "jobgate.webhook" (dict "root" . "rule" "releases" "selector" .Values.releases.namespaceSelector) | nindent 2 }}
  {{- if eq $releases "enforce" }}
  {{- $isAgent := "exists(name, request.userInfo.username.startsWith('system:serviceaccount:' + name + ':'))" }}
  {{- $agents := dict "name" "by-an-agent" "expression" (printf "%s.%s" (toJson .Values.releases.agentNamespaces) $isAgent) }}
  {{- $closed := .Values.releases.failClosed | default "held" }}
  {{- range $rule, $isClosed := dict "deletions" (eq $closed "all") "held-deletions" (ne $closed "none") "unlabelled-deletions" (ne $closed "none") }}
  {{- $policy := ternary "Fail" "Ignore" $isClosed }}
  {{- include "jobgate.webhook" (dict "root" $ "rule" $rule "selector" $.Values.releases.namespaceSelector "condition" $agents "failurePolicy" $policy) | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- if ne $migrations "off" }}
  {{- include "jobgate.webhook" (dict "root" . "rule" "expiry" "selector" .Values.migrations.namespaceSelector "namespaces" .Values.migrations.namespaces) | nindent 2 }}
  {{- else if and (eq $gitrepos "off") (eq $releases "off") }} []
  {{- end }}
