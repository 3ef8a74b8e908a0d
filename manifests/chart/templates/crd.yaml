{{- /* A template and not a file in crds/, because Helm never upgrades those. */}}
{{- $crd := .Files.Get "files/migration-crd.json" | fromJson }}
{{- $_ := set $crd.metadata "labels" (include "jobgate.labels" . | fromYaml) }}
{{- /* Deleting the CRD would delete every migration's history. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- toYaml $crd }}
{{- if include "jobgate.isOn" (.Values.rbac).create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobgate-view
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [migrations.jobgate.io]
    resources: [migrations]
    verbs: [get, list, watch]
{{- end }}
