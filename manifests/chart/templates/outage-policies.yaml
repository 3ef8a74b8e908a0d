{{- /* The API server keeps two runs apart by itself while no replica answers. Without jobgate, both writes would fail. */}}
{{- if and (include "jobgate.isOn" (.Values.fence).enabled) (eq (include "jobgate.mode" .Values.migrations) "enforce") }}
{{- $rule := dict "root" . "rule" "migrations" "selector" .Values.migrations.namespaceSelector "namespaces" .Values.migrations.namespaces }}
{{- $selection := dict "matchResources" (dict "namespaceSelector" (include "jobgate.namespaceSelector" $rule | fromJson)) }}
{{- range .Files.Get "files/outage-policies.json" | fromJsonArray }}
{{- $header := dict "apiVersion" "admissionregistration.k8s.io/v1" "metadata" (dict "name" .name "labels" (include "jobgate.labels" $ | fromYaml)) }}
{{- $binding := merge (dict "policyName" .name "validationActions" (list "Deny")) .binding (deepCopy $selection) }}
---
{{ merge (dict "kind" "ValidatingAdmissionPolicy" "spec" .spec) $header | toYaml }}
---
{{ merge (dict "kind" "ValidatingAdmissionPolicyBinding" "spec" $binding) $header | toYaml }}
{{- end }}
{{- end }}
