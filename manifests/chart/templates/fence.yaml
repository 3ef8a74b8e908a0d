{{- /* RBAC cannot say which objects or fields. These policies do, for jobgate's own service account and nobody else. */}}
{{- if include "jobgate.isOn" (.Values.fence).enabled }}
{{- $migrations := dict "root" . "rule" "migrations" "values" .Values.migrations }}
{{- $bookkeeping := list "resourceVersion" "generation" "managedFields" }}
{{ include "jobgate.fence.policy" (dict "root" . "name" "bindings") }}
  matchConstraints:
    resourceRules:
      - { apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [rolebindings], operations: [CREATE] }
  variables:
    {{- include "jobgate.fence.selection" $migrations | nindent 4 }}
  validations:
    - expression: variables.isSelected
      message: jobgate may take its rights only in an enabled namespace
      reason: Forbidden
    - expression: >-
        object.metadata.name == 'jobgate-enabled' && object.roleRef.kind == 'ClusterRole' &&
        object.roleRef.name == 'jobgate-enabled' && object.?subjects.orValue([]).all(subject,
        subject.kind == 'ServiceAccount' && subject.name == '{{ include "jobgate.serviceAccount" . }}' &&
        subject.?namespace.orValue('') == '{{ .Release.Namespace }}')
      message: jobgate may bind only the role jobgate-enabled, and only to itself
      reason: Forbidden
---
{{ include "jobgate.fence.policy" (dict "root" . "name" "jobs") }}
  matchConstraints:
    resourceRules:
      - { apiGroups: [batch], apiVersions: [v1], resources: [jobs/status], operations: [UPDATE] }
  validations:
    - expression: >-
        oldObject.spec.?managedBy.orValue('') == 'jobgate.io/migrations' ||
        oldObject.metadata.?labels[?'jobgate.io/role'].orValue('') == 'run'
      message: jobgate may write the status only of a declared Job or a run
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
    - name: endsItsGate
      expression: |-
        'jobgate.io/wait-for' in variables.gates && (request.operation == 'DELETE' || (
        object.spec.?schedulingGates.orValue([]).map(gate, gate.name) == variables.gates.filter(name, name != 'jobgate.io/wait-for') &&
        {{- include "jobgate.fence.agree" (dict "new" "object.spec" "old" "oldObject.spec" "except" (list "schedulingGates")) | nindent 8 }} &&
        {{- include "jobgate.fence.agree" (dict "new" "object.metadata" "old" "oldObject.metadata" "except" $bookkeeping) | nindent 8 }}))
    # jobgate keeps the pod of a Job from before it, for its log.
    - name: keepsItsLog
      expression: |-
        request.operation == 'UPDATE' && object.spec == oldObject.spec &&
        'batch.kubernetes.io/job-name' in variables.podLabels && oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed']
  validations:
    - expression: variables.endsItsGate || variables.keepsItsLog || 'jobgate.io/name' in variables.podLabels
      message: jobgate may change only the pods of runs, the finished pods of Jobs, and its own gate
      reason: Forbidden
    - expression: |-
        variables.endsItsGate || variables.keepsItsLog || request.operation == 'DELETE' || (object.spec == oldObject.spec &&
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
{{- if ne (include "jobgate.mode" .Values.releases) "enforce" }}
---
{{ include "jobgate.fence.policy" (dict "root" . "name" "events") }}
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE, UPDATE] }
  validations:
    # The GitRepo guard has the right to write Events everywhere.
    - expression: >-
        object.involvedObject.?kind.orValue('') == 'GitRepo' ||
        authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
      message: outside enabled namespaces, jobgate may write Events only about a GitRepo
      reason: Forbidden
{{- end }}
{{- end }}
{{- end }}
