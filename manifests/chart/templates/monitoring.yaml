{{- range $name := list "serviceMonitor" "prometheusRule" "dashboard" }}
{{- $values := get $.Values $name }}
{{- if $values.enabled }}
---
metadata:
  name: {{ eq $name "dashboard" | ternary "jobgate-dashboard" "jobgate" }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "jobgate.labels" $ | fromYaml) $values.labels | toYaml | nindent 4 }}
{{- if eq $name "serviceMonitor" }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
spec:
  selector:
    matchLabels:
      {{- include "jobgate.selector" $ | nindent 6 }}
  endpoints:
    - port: ops
{{- else if eq $name "prometheusRule" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- else }}
apiVersion: v1
kind: ConfigMap
data:
  jobgate.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
{{- end }}
