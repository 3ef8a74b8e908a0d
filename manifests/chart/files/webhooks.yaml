# Generated from the rules' declarations by `npm run manifests`.
migrations:
  route: /mutate/jobs
  name: migrations.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  rules:
    - apiGroups:
        - batch
      apiVersions:
        - v1
      resources: &ref_0
        - jobs
      operations:
        - CREATE
        - UPDATE
      scope: Namespaced
  namespaceSelector: &ref_1
    matchLabels:
      jobgate.io/migrations: enabled
  objectSelector: &ref_2
    matchExpressions:
      - key: jobgate.io/migration
        operator: NotIn
        values:
          - "false"
  matchConditions:
    - name: not-by-jobgate
      expression: "!has(request.options.fieldManager) || request.options.fieldManager != 'jobgate'"
    - name: not-a-helm-hook
      expression: "!has(object.metadata.annotations) || !('helm.sh/hook' in object.metadata.annotations)"
    - name: no-controller
      expression: "!has(object.metadata.ownerReferences) || !object.metadata.ownerReferences.exists(o, has(o.controller) && o.controller)"
    - name: no-generated-name
      expression: "!has(object.metadata.generateName)"
    - name: not-being-deleted
      expression: "!has(object.metadata.deletionTimestamp)"
hooks:
  route: /mutate/hooks
  name: hooks.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  rules:
    - apiGroups:
        - batch
      apiVersions:
        - v1
      resources: *ref_0
      operations:
        - CREATE
      scope: Namespaced
  namespaceSelector: *ref_1
  objectSelector: *ref_2
  matchConditions:
    - name: not-by-jobgate
      expression: "!has(request.options.fieldManager) || request.options.fieldManager != 'jobgate'"
    - name: a-helm-hook
      expression: has(object.metadata.annotations) && 'helm.sh/hook' in object.metadata.annotations && !object.metadata.annotations['helm.sh/hook'].matches('test|delete')
    - name: no-generated-name
      expression: "!has(object.metadata.generateName)"
gate:
  route: /mutate/pods
  name: gate.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  rules:
    - apiGroups:
        - ""
      apiVersions:
        - v1
      resources:
        - pods
      operations:
        - CREATE
      scope: Namespaced
  namespaceSelector: *ref_1
  objectSelector:
    matchExpressions:
      - key: jobgate.io/wait-for
        operator: Exists
  matchConditions:
    - name: names-something
      expression: object.metadata.labels['jobgate.io/wait-for'] != ''
expiry:
  route: /validate/jobs
  name: expiry.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  rules:
    - apiGroups:
        - batch
      apiVersions:
        - v1
      resources:
        - jobs
      operations:
        - DELETE
      scope: Namespaced
  namespaceSelector:
    matchLabels:
      jobgate.io/migrations: enabled
  objectSelector:
    matchExpressions:
      - key: jobgate.io/name
        operator: Exists
      - key: jobgate.io/role
        operator: NotIn
        values:
          - run
  matchConditions: []
gitrepos:
  route: /validate/gitrepos
  name: gitrepos.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  rules:
    - apiGroups:
        - fleet.cattle.io
      apiVersions:
        - v1alpha1
      resources:
        - gitrepos/status
      operations:
        - UPDATE
      scope: Namespaced
  namespaceSelector: {}
  matchConditions:
    - name: moves-a-trigger
      expression: object.?status.?commit.orValue('') != oldObject.?status.?commit.orValue('') || object.?status.?updateGeneration.orValue(0) != oldObject.?status.?updateGeneration.orValue(0) || object.?status.?observedGeneration.orValue(0) != oldObject.?status.?observedGeneration.orValue(0)
bundledeployments:
  route: /mutate/bundledeployments
  name: bundledeployments.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  rules:
    - apiGroups:
        - fleet.cattle.io
      apiVersions:
        - v1alpha1
      resources:
        - bundledeployments
      operations:
        - UPDATE
      scope: Namespaced
  namespaceSelector: {}
  matchConditions:
    - name: not-the-agent
      expression: "!object.metadata.name.startsWith('fleet-agent')"
    - name: changes-its-release
      expression: object.?spec.?options.?namespace.orValue('') != oldObject.?spec.?options.?namespace.orValue('') || object.?spec.?options.?defaultNamespace.orValue('') != oldObject.?spec.?options.?defaultNamespace.orValue('') || object.?spec.?options.?helm.?releaseName.orValue('') != oldObject.?spec.?options.?helm.?releaseName.orValue('') || 'jobgate.io/previous-release' in oldObject.metadata.?annotations.orValue({}) || 'jobgate.io/previous-release' in object.metadata.?annotations.orValue({})
releases:
  route: /validate/releases
  name: releases.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 5
  rules:
    - apiGroups:
        - ""
      apiVersions:
        - v1
      resources:
        - secrets
      operations:
        - CREATE
        - UPDATE
      scope: Namespaced
  namespaceSelector: {}
  objectSelector:
    matchLabels:
      owner: helm
    matchExpressions:
      - key: status
        operator: In
        values:
          - deployed
          - failed
          - pending-install
          - pending-upgrade
          - pending-rollback
          - uninstalling
  matchConditions:
    - name: a-release-record
      expression: object.?type.orValue('') == 'helm.sh/release.v1'
    - name: is-observed
      expression: object.metadata.?labels.?status.orValue('') in ["deployed","failed","pending-install","pending-upgrade","pending-rollback","uninstalling"]
    - name: is-news
      expression: oldObject == null || object.?data.orValue({}) != oldObject.?data.orValue({}) || ['owner', 'name', 'version', 'status'].exists(key, object.metadata.?labels[?key].orValue('') != oldObject.metadata.?labels[?key].orValue(''))
deletions:
  route: /validate/deletions
  name: deletions.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  rules:
    - apiGroups:
        - "*"
      apiVersions:
        - "*"
      resources:
        - "*"
      operations:
        - DELETE
      scope: "*"
  namespaceSelector: {}
  objectSelector:
    matchLabels:
      app.kubernetes.io/managed-by: Helm
    matchExpressions:
      - key: objectset.rio.cattle.io/hash
        operator: Exists
  matchConditions:
    - name: not-a-controller
      expression: "![\"fleet-controller\",\"gitjob\",\"helmops\"].exists(name, request.userInfo.username.endsWith(':' + name))"
    - name: not-a-retirement
      expression: "!has(request.options.preconditions) || !has(request.options.preconditions.resourceVersion)"
    - name: is-selected
      expression: "!('jobgate.io/held-for' in oldObject.metadata.?annotations.orValue({}) || 'jobgate.io/handed-over' in oldObject.metadata.?annotations.orValue({}) || oldObject.metadata.?managedFields.orValue([]).exists(a, a.operation == 'Apply' && oldObject.metadata.managedFields.exists(b, b.operation == 'Update' && b.manager == a.manager && !has(b.subresource))) || request.resource.resource in [\"persistentvolumeclaims\",\"persistentvolumes\",\"namespaces\",\"customresourcedefinitions\"] || (request.resource.resource == 'statefulsets' && oldObject.?spec.?persistentVolumeClaimRetentionPolicy.?whenDeleted.orValue('') == 'Delete'))"
held-deletions:
  route: /validate/held-deletions
  name: held-deletions.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  rules:
    - apiGroups:
        - "*"
      apiVersions:
        - "*"
      resources:
        - "*"
      operations:
        - DELETE
      scope: "*"
  namespaceSelector: {}
  objectSelector:
    matchLabels:
      app.kubernetes.io/managed-by: Helm
    matchExpressions:
      - key: objectset.rio.cattle.io/hash
        operator: Exists
  matchConditions:
    - name: not-a-controller
      expression: "![\"fleet-controller\",\"gitjob\",\"helmops\"].exists(name, request.userInfo.username.endsWith(':' + name))"
    - name: not-a-retirement
      expression: "!has(request.options.preconditions) || !has(request.options.preconditions.resourceVersion)"
    - name: is-selected
      expression: "'jobgate.io/held-for' in oldObject.metadata.?annotations.orValue({}) || 'jobgate.io/handed-over' in oldObject.metadata.?annotations.orValue({}) || oldObject.metadata.?managedFields.orValue([]).exists(a, a.operation == 'Apply' && oldObject.metadata.managedFields.exists(b, b.operation == 'Update' && b.manager == a.manager && !has(b.subresource))) || request.resource.resource in [\"persistentvolumeclaims\",\"persistentvolumes\",\"namespaces\",\"customresourcedefinitions\"] || (request.resource.resource == 'statefulsets' && oldObject.?spec.?persistentVolumeClaimRetentionPolicy.?whenDeleted.orValue('') == 'Delete')"
unlabelled-deletions:
  route: /validate/unlabelled-deletions
  name: unlabelled-deletions.jobgate.io
  admissionReviewVersions:
    - v1
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
  rules:
    - apiGroups:
        - "*"
      apiVersions:
        - "*"
      resources:
        - persistentvolumeclaims
        - persistentvolumes
        - namespaces
        - customresourcedefinitions
      operations:
        - DELETE
      scope: "*"
  namespaceSelector: {}
  matchConditions:
    - name: not-a-controller
      expression: "![\"fleet-controller\",\"gitjob\",\"helmops\"].exists(name, request.userInfo.username.endsWith(':' + name))"
    - name: not-a-retirement
      expression: "!has(request.options.preconditions) || !has(request.options.preconditions.resourceVersion)"
    - name: is-selected
      expression: "!(oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' && 'objectset.rio.cattle.io/hash' in oldObject.metadata.?labels.orValue({}))"
