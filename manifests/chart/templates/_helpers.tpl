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

{{/*
Takes a value that is true unless it is set to false. An upgrade with --reuse-values does not bring the defaults
of values that the installed chart lacked, so every template must do without them.
*/}}
{{- define "jobgate.isOn" -}}
{{ if ne (toString .) "false" }}true{{ end }}
{{- end }}

{{- define "jobgate.serviceAccount" -}}
{{ (.Values.serviceAccount).name | default "jobgate" }}
{{- end }}

{{/* The source of the volume that holds the client CA, if there is one. */}}
{{- define "jobgate.clientCa" -}}
{{- $ca := .Values.clientCa | default dict }}
{{- $items := list (dict "key" ($ca.key | default "ca.crt") "path" "ca.crt") }}
{{- if and $ca.secretName $ca.configMapName }}
{{- fail "set only one of clientCa.secretName and clientCa.configMapName" }}
{{- else if $ca.secretName }}
{{- dict "secret" (dict "secretName" $ca.secretName "items" $items) | toYaml }}
{{- else if $ca.configMapName }}
{{- dict "configMap" (dict "name" $ca.configMapName "items" $items) | toYaml }}
{{- end }}
{{- end }}

{{/* With no token to put in the path, and cert-manager to inject the CA bundle, jobgate leaves its webhooks alone. */}}
{{- define "jobgate.isInjected" -}}
{{ if and (include "jobgate.clientCa" .) (eq .Values.certificate.source "cert-manager") }}true{{ end }}
{{- end }}

{{/* The Secret that someone else issues, if any. */}}
{{- define "jobgate.tlsSecret" -}}
{{- if eq .Values.certificate.source "cert-manager" -}}
jobgate-tls
{{- else if eq .Values.certificate.source "secret" -}}
{{ required "certificate.secretName is needed when certificate.source is secret" .Values.certificate.secretName }}
{{- end }}
{{- end }}

{{/* The namespaces that a rule selects. Its webhook and the fence both take them from here. */}}
{{- define "jobgate.namespaceSelector" -}}
{{- $default := (get (.root.Files.Get "files/webhooks.yaml" | fromYaml) .rule).namespaceSelector }}
{{- $selector := deepCopy (ternary (ternary $default dict (empty .namespaces)) .selector (kindIs "invalid" .selector)) }}
{{- $expressions := $selector.matchExpressions | default list }}
{{- $spared := list "kube-system" .root.Release.Namespace | uniq }}
{{- with .namespaces }}
{{- range . }}{{ if has . $spared }}{{ fail (printf "namespace %s cannot be listed: jobgate never covers kube-system or its own namespace" .) }}{{ end }}{{ end }}
{{- $expressions = append $expressions (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" .) }}
{{- end }}
{{- $expressions = append $expressions (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $spared) }}
{{- set $selector "matchExpressions" $expressions | toJson }}
{{- end }}

{{/*
One entry of files/webhooks.yaml, which is generated from the rules' declarations. caBundle and service.path
are left out: jobgate writes them, and an upgrade does not touch what the chart never set.
*/}}
{{- define "jobgate.webhook" -}}
{{- $entry := get (.root.Files.Get "files/webhooks.yaml" | fromYaml) .rule }}
{{- $_ := set $entry "namespaceSelector" (include "jobgate.namespaceSelector" . | fromJson) }}
{{- with .condition }}{{ $_ := set $entry "matchConditions" (append $entry.matchConditions .) }}{{ end }}
{{- with .failurePolicy }}{{ $_ := set $entry "failurePolicy" . }}{{ end }}
{{- $service := dict "name" "jobgate" "namespace" .root.Release.Namespace "port" (int .root.Values.service.port) }}
{{- if include "jobgate.isInjected" .root }}{{ $_ := set $service "path" $entry.route }}{{ end }}
{{- $_ := set $entry "clientConfig" (dict "service" $service) }}
{{- list (omit $entry "route") | toYaml }}
{{- end }}
