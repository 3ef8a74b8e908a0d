{{/* Names are fixed: a cluster has one jobgate, and a second install must collide rather than run beside it. */}}

{{- define "jobgate.selector" -}}
app.kubernetes.io/name: jobgate
{{- end }}

{{- define "jobgate.labels" -}}
{{ include "jobgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "jobgate.metadata" -}}
name: jobgate
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "jobgate.labels" . | nindent 2 }}
{{- end }}

{{/* Takes a rule's values. YAML reads a bare off as false. */}}
{{- define "jobgate.mode" -}}
{{ .mode | default "off" }}
{{- end }}

{{/* The Secret that someone else issues, if any. */}}
{{- define "jobgate.tlsSecret" -}}
{{- if eq .Values.certificate.source "cert-manager" -}}
jobgate-tls
{{- else if eq .Values.certificate.source "secret" -}}
{{ required "certificate.secretName is needed when certificate.source is secret" .Values.certificate.secretName }}
{{- end }}
{{- end }}

{{/*
One entry of files/webhooks.yaml, which is generated from the rules' declarations. caBundle and service.path
are left out: jobgate writes them, and an upgrade does not touch what the chart never set.
*/}}
{{- define "jobgate.webhook" -}}
{{- $entry := get (.root.Files.Get "files/webhooks.yaml" | fromYaml) .rule }}
{{- $selector := deepCopy (ternary $entry.namespaceSelector .selector (kindIs "invalid" .selector)) }}
{{- $spared := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" .root.Release.Namespace | uniq) }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $spared) }}
{{- $_ := set $entry "namespaceSelector" $selector }}
{{- with .condition }}{{ $_ := set $entry "matchConditions" (append $entry.matchConditions .) }}{{ end }}
{{- with .failurePolicy }}{{ $_ := set $entry "failurePolicy" . }}{{ end }}
{{- $service := dict "name" "jobgate" "namespace" .root.Release.Namespace "port" (int .root.Values.service.port) }}
{{- $_ := set $entry "clientConfig" (dict "service" $service) }}
{{- list $entry | toYaml }}
{{- end }}
