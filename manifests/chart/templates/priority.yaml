{{- /* A write keeps its seat in the API server while jobgate reviews it, so jobgate's lookups need seats of their own.
jobgate reviews its own deletions of Jobs too. Those get a second level, or they would starve the lookups in the same way. */}}
{{- if include "jobgate.isOn" (.Values.flowControl).enabled }}
{{- $jobWrites := dict "name" "jobgate-writes" "precedence" 849 "verbs" (list "delete") "group" "batch" }}
{{- $rest := dict "name" "jobgate" "precedence" 850 "verbs" (list "*") "group" "*" }}
{{- range list $jobWrites $rest }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ .name }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: { queues: 16, handSize: 4, queueLengthLimit: 50 }
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ .name }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
spec:
  # Ahead of the schemas for service accounts, which are at 900 in kube-system and at 9000 elsewhere.
  matchingPrecedence: {{ .precedence }}
  priorityLevelConfiguration: { name: {{ .name }} }
  distinguisherMethod: { type: ByNamespace }
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            namespace: {{ $.Release.Namespace | quote }}
            name: {{ include "jobgate.serviceAccount" $ | quote }}
      resourceRules:
        - verbs: {{ toJson .verbs }}
          apiGroups: [{{ quote .group }}]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
{{- end }}
