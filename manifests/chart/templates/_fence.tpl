{{/* Takes a rule's name and its values. The variables `labels` and `isSelected`: the rule's namespace selector in CEL. */}}
{{- define "jobgate.fence.selection" -}}
{{- $selector := include "jobgate.namespaceSelector" (dict "root" .root "rule" .rule "selector" .values.namespaceSelector "namespaces" .values.namespaces) | fromJson }}
{{- $expressions := $selector.matchExpressions }}
{{- range $key, $value := $selector.matchLabels }}
{{- $expressions = append $expressions (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $terms := list }}
{{- range $expressions }}
{{- $term := printf "%s in variables.labels" (toJson .key) }}
{{- if has .operator (list "In" "NotIn") }}
{{- $term = printf "%s && variables.labels[%s] in %s" $term (toJson .key) (toJson .values) }}
{{- end }}
{{- $terms = append $terms (printf "%s(%s)" (ternary "" "!" (has .operator (list "In" "Exists"))) $term) }}
{{- end -}}
- name: labels
  expression: namespaceObject.metadata.labels
- name: isSelected
  expression: |-
    {{- join " &&\n" $terms | nindent 4 }}
{{- end }}

{{/* Takes `new` and `old`, and the keys that may differ. CEL for: these two objects agree on every other key. */}}
{{- define "jobgate.fence.agree" -}}
[dyn({{ .new }}), dyn({{ .old }})].all(side, side.all(key, key in {{ toJson .except }} ||
  (key in dyn({{ .new }}) && key in dyn({{ .old }}) && dyn({{ .new }})[key] == dyn({{ .old }})[key])))
{{- end }}

{{/* A policy's binding, and the policy up to its own rules. */}}
{{- define "jobgate.fence.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: jobgate-{{ .name }}
  labels:
    {{- include "jobgate.labels" .root | nindent 4 }}
spec:
  policyName: jobgate-{{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: jobgate-{{ .name }}
  labels:
    {{- include "jobgate.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-jobgate
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:{{ .root.Release.Namespace }}:{{ include "jobgate.serviceAccount" .root }}'
{{- end }}
