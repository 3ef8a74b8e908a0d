{{- /* By default jobgate's lookups would queue with most service accounts, and so behind the writes that wait for them. */}}
{{- if include "jobgate.isOn" (.Values.flowControl).enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: jobgate
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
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
  name: jobgate
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
spec:
  # Ahead of the schemas for service accounts, which are at 900 in kube-system and at 9000 elsewhere.
  matchingPrecedence: 850
  priorityLevelConfiguration: { name: jobgate }
  distinguisherMethod: { type: ByNamespace }
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            namespace: {{ .Release.Namespace | quote }}
            name: {{ include "jobgate.serviceAccount" . | quote }}
      resourceRules:
        - { verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true }
      nonResourceRules:
        - { verbs: ["*"], nonResourceURLs: ["*"] }
{{- end }}
