{{- /* RBAC cannot say which objects or fields. These policies do, for jobgate's own service account and nobody else. */}}
{{- if include "jobgate.isOn" (.Values.fence).enabled }}
{{- $migrations := dict "root" . "rule" "migrations" "values" .Values.migrations }}
{{- $bookkeeping := list "resourceVersion" "generation" "managedFields" }}
{{ include "jobgate.fence.policy" (dict "root" . "name" "jobs") }}
  matchConstraints:
    resourceRules:
      - { apiGroups: [batch], apiVersions: [v1], resources: [jobs, jobs/status], operations: [CREATE, UPDATE, DELETE] }
  variables:
    {{- include "jobgate.fence.selection" $migrations | nindent 4 }}
  validations:
    - expression: request.operation != 'CREATE' || variables.isSelected
      message: jobgate may create Jobs only in the namespaces that its migrations rule selects
      reason: Forbidden
    - expression: >-
        request.?subResource.orValue('') == '' || oldObject.spec.?managedBy.orValue('') == 'jobgate.io/migrations' ||
        oldObject.metadata.?labels[?'jobgate.io/role'].orValue('') == 'run'
      message: jobgate may write the status only of a declared Job or a run
      reason: Forbidden
    # By the label that the Job had before, so that jobgate cannot give itself a Job. Clean-up outlasts a namespace's label.
    - expression: >-
        request.operation == 'CREATE' || variables.isSelected ||
        'jobgate.io/name' in oldObject.metadata.?labels.orValue({})
      message: outside the selected namespaces, jobgate may change only Jobs that have the label jobgate.io/name
      reason: Forbidden
---
{{ include "jobgate.fence.policy" (dict "root" . "name" "pods") }}
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE, DELETE] }
  variables:
    - name: podLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: gates
      expression: oldObject.spec.?schedulingGates.orValue([]).map(gate, gate.name)
    # Anywhere, since a gate outlives a namespace's label.
    - name: endsItsGate
      expression: |-
        'jobgate.io/wait-for' in variables.gates && (request.operation == 'DELETE' || (
        object.spec.?schedulingGates.orValue([]).map(gate, gate.name) == variables.gates.filter(name, name != 'jobgate.io/wait-for') &&
        {{- include "jobgate.fence.agree" (dict "new" "object.spec" "old" "oldObject.spec" "except" (list "schedulingGates")) | nindent 8 }} &&
        {{- include "jobgate.fence.agree" (dict "new" "object.metadata" "old" "oldObject.metadata" "except" $bookkeeping) | nindent 8 }}))
  validations:
    - expression: variables.endsItsGate || 'jobgate.io/name' in variables.podLabels
      message: besides lifting its own gate, jobgate may change only the pods that have the label jobgate.io/name
      reason: Forbidden
    - expression: |-
        variables.endsItsGate || request.operation == 'DELETE' || (object.spec == oldObject.spec &&
        {{- include "jobgate.fence.agree" (dict "new" "object.metadata" "old" "oldObject.metadata" "except" (concat (list "labels" "annotations") $bookkeeping)) | nindent 8 }})
      message: jobgate may change only a pod's labels and annotations
      reason: Forbidden
---
{{ include "jobgate.fence.policy" (dict "root" . "name" "webhooks") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        operations: [UPDATE]
  variables:
    - name: before
      expression: oldObject.?webhooks.orValue([])
    - name: after
      expression: object.?webhooks.orValue([])
  validations:
    - expression: |-
        {{- include "jobgate.fence.agree" (dict "new" "object.metadata" "old" "oldObject.metadata" "except" $bookkeeping) | nindent 8 }}
      message: jobgate may not change the metadata of a webhook configuration
      reason: Forbidden
    - expression: |-
        variables.after.map(hook, hook.name) == variables.before.map(hook, hook.name) &&
        variables.after.all(new, variables.before.filter(old, old.name == new.name).all(old,
          {{- include "jobgate.fence.agree" (dict "new" "new" "old" "old" "except" (list "clientConfig")) | nindent 10 }} &&
          has(new.clientConfig.service) && has(old.clientConfig.service) &&
          {{- include "jobgate.fence.agree" (dict "new" "new.clientConfig.service" "old" "old.clientConfig.service" "except" (list "path")) | nindent 10 }}))
      message: jobgate may change only the caBundle and the path of a webhook
      reason: Forbidden
{{- if eq (include "jobgate.mode" .Values.gitrepos) "enforce" }}
---
{{ include "jobgate.fence.policy" (dict "root" . "name" "gitrepos") }}
  matchConstraints:
    resourceRules:
      - { apiGroups: [fleet.cattle.io], apiVersions: ["*"], resources: [gitrepos/status], operations: [UPDATE] }
  variables:
    {{- include "jobgate.fence.selection" (dict "root" . "rule" "gitrepos" "values" .Values.gitrepos) | nindent 4 }}
    - name: before
      expression: dyn(oldObject).?status.orValue({})
    - name: after
      expression: dyn(object).?status.orValue({})
  validations:
    - expression: variables.isSelected
      message: jobgate may change GitRepos only in the namespaces that its gitrepos rule selects
      reason: Forbidden
    - expression: |-
        {{- include "jobgate.fence.agree" (dict "new" "variables.after" "old" "variables.before" "except" (list "conditions")) | nindent 8 }}
      message: jobgate may change only the conditions in a GitRepo's status
      reason: Forbidden
{{- end }}
{{- end }}
