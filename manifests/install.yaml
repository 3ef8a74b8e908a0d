# Generated from the chart by `npm run manifests`.
apiVersion: v1
kind: Namespace
metadata:
  name: jobgate-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jobgate
  namespace: "jobgate-system"
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  # A broken jobgate must not hold up a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: jobgate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "jobgate"
  namespace: "jobgate-system"
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
---
# Empty, so that rendering is repeatable and holds no key. The replicas fill it.
apiVersion: v1
kind: Secret
metadata:
  name: jobgate-certs
  namespace: "jobgate-system"
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
type: Opaque
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: 0.1.0
  name: migrations.migrations.jobgate.io
spec:
  group: migrations.jobgate.io
  names:
    kind: Migration
    plural: migrations
    singular: migration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.image
      name: Image
      type: string
    - jsonPath: .status.revision
      name: Revision
      type: integer
    - jsonPath: .status.startedAt
      name: Started
      type: date
    - jsonPath: .status.duration
      name: Duration
      type: string
    - jsonPath: .status.hash
      name: Hash
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What one migration ran, when and why. It owns the migration's
          runs, and only jobgate should write it.
        properties:
          status:
            properties:
              ahead:
                description: The workloads that run a version whose migration has
                  not succeeded.
                items:
                  type: string
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
              duration:
                type: string
              goneAt:
                description: When its last Job went.
                format: date-time
                type: string
              hash:
                description: The content that this status speaks of, as in its Job's
                  label jobgate.io/hash.
                type: string
              history:
                description: The last 20 runs, newest first.
                items:
                  properties:
                    changes:
                      description: The paths that changed, never their values.
                      items:
                        type: string
                      type: array
                    createdAt:
                      format: date-time
                      type: string
                    failure:
                      properties:
                        container:
                          type: string
                        exitCode:
                          type: integer
                        message:
                          description: The end of the container's termination message.
                          type: string
                        podsGone:
                          description: Its pods, and so its logs, went when it failed.
                          type: boolean
                        reason:
                          type: string
                        restarts:
                          type: integer
                      type: object
                    finishedAt:
                      format: date-time
                      type: string
                    hash:
                      description: The content hash.
                      type: string
                    hook:
                      description: The Job was a Helm hook.
                      type: boolean
                    images:
                      items:
                        type: string
                      type: array
                    inputs:
                      additionalProperties:
                        type: string
                      description: A digest of each ConfigMap, Secret or key that
                        it used.
                      type: object
                    installation:
                      description: Only runs with the same value are evidence for
                        one another.
                      type: string
                    job:
                      description: The name of the Job.
                      type: string
                    phase:
                      description: Present until it has ended.
                      type: string
                    reason:
                      description: Why it ran.
                      enum:
                      - first run
                      - changed
                      - retry
                      - rollback
                      - rerun
                      - no evidence
                      - new revision
                      type: string
                    release:
                      description: The Helm release, as namespace/name.
                      type: string
                    request:
                      description: The rerun or skip that it answers.
                      type: string
                    requester:
                      description: The user whose write asked for it.
                      type: string
                    rerun:
                      description: A digest of its annotation jobgate.io/rerun.
                      type: string
                    result:
                      description: Absent until it has ended.
                      enum:
                      - Succeeded
                      - Failed
                      - Skipped
                      - Superseded
                      - Unknown
                      type: string
                    revision:
                      type: integer
                    shownBy:
                      description: The declared Jobs that show it.
                      items:
                        type: string
                      type: array
                    startedAt:
                      format: date-time
                      type: string
                    uid:
                      description: The UID of the Job.
                      type: string
                    version:
                      description: The label app.kubernetes.io/version of its Job.
                      type: string
                    work:
                      description: A digest of the part of its content that counts.
                      type: string
                  required:
                  - job
                  - uid
                  type: object
                maxItems: 20
                type: array
              image:
                type: string
              observed:
                description: What the leader saw last.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              phase:
                enum:
                - Queued
                - Starting
                - Running
                - Terminating
                - Succeeded
                - Failed
                - Skipped
                - NotRun
                - Removed
                type: string
              replacing:
                description: While a declared Job is being replaced, the Job to put
                  back.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              revision:
                type: integer
              settled:
                description: A fingerprint of the Jobs, which spares a restarted jobgate
                  from reading them again.
                type: string
              since:
                description: When the phase last changed.
                format: date-time
                type: string
              startedAt:
                format: date-time
                type: string
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobgate-view
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [migrations.jobgate.io]
    resources: [migrations]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: 0.1.0
  name: jobgate
rules:
  # Its own webhook configurations: their selectors, the CA bundle and the path.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [jobgate]
    verbs: [get, list, watch, patch]
  # A namespace's labels, and its policies for migrations.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # Whether the writer of a Job may do what jobgate is about to do for them.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # The GitRepo guard: whether Fleet is new enough.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [gitrepos.fleet.cattle.io]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [migrations.jobgate.io]
    resources: [migrations]
    verbs: [get, list]
  # These show a workload's release, a rollback, a pod that is refused, and a migration that needs the pods that wait.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events, services]
    verbs: [list]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get]
  # jobgate binds itself the other role in each enabled namespace. The fence allows no other binding.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [jobgate-enabled]
    verbs: [get, bind]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [jobgate-enabled]
    verbs: [get, list, watch, delete]
  # The GitRepo guard: whether a status has its Job.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos, bundles]
    verbs: [list]
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, patch]
---
# The chart binds this role nowhere.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobgate-enabled
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [migrations.jobgate.io]
    resources: [migrations]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, patch]
  # A migration's inputs, and Helm's records.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  # Only ever in a dry run, which asks whether the API server would take a change.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: 0.1.0
  name: jobgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: jobgate }
subjects: [{ kind: ServiceAccount, name: "jobgate", namespace: "jobgate-system" }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: 0.1.0
  name: jobgate
  namespace: jobgate-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [jobgate-certs]
    verbs: [get, list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [jobgate]
    verbs: [get, patch, list]
  # The templates whose pods no longer wait.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
---
# Lets `jobgate status` and `jobgate wait` tell anyone that there is no leader.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jobgate-leader
  namespace: "jobgate-system"
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [jobgate]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: 0.1.0
  name: jobgate
  namespace: jobgate-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobgate }
subjects: [{ kind: ServiceAccount, name: "jobgate", namespace: "jobgate-system" }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: jobgate-leader
  namespace: "jobgate-system"
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobgate-leader }
subjects: [{ apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated" }]
---
apiVersion: v1
kind: Service
metadata:
  name: jobgate
  namespace: "jobgate-system"
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: jobgate
  ports:
    - name: https
      port: 443
      targetPort: https
    - name: ops
      port: 8080
      targetPort: ops
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jobgate
  namespace: "jobgate-system"
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: jobgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jobgate
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: "jobgate"
      # The Service would add JOBGATE_PORT=tcp://... to the environment, where jobgate reads its flags.
      enableServiceLinks: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: jobgate
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: jobgate
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: jobgate
          image: "registry.example.com/jobgate:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - "--host=0.0.0.0"
            - --port=8443
            - --ops-port=8080
            - --namespace=jobgate-system
            - --cert-secret=jobgate-certs
            - --cert-overlap=10m
            - --migrations=enforce
            - --gitrepos=enforce
            - --releases=off
            - --bind-account=jobgate
            - --keep-runs=3
            - --gate-failure-policy=Ignore
            - --history-days=30
            - "--concurrency=Queue"
            - "--ignore=labels,resources,scheduling"
            - "--inputs=All"
            - "--jobs=Migrations"
            - "--rollback=Skip"
            - "--run-when=AsDeclared"
            - "--ttl=KeepLatest"
            - --audit-interval=1h
            - --log-level=info
            - "--agent-namespaces=cattle-fleet-system"
          ports:
            - name: https
              containerPort: 8443
            - name: ops
              containerPort: 8080
          readinessProbe:
            httpGet: { path: /readyz, port: ops }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: ops }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: jobgate
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
  annotations:
    admissions.enforcer/disabled: "true"
    jobgate.io/migrations-mode: enforce
webhooks:
  - admissionReviewVersions:
    - v1
    clientConfig:
      service:
        name: jobgate
        namespace: jobgate-system
        port: 443
    failurePolicy: Ignore
    matchConditions:
    - expression: '!has(request.options.fieldManager) || request.options.fieldManager
        != ''jobgate'''
      name: not-by-jobgate
    - expression: '!has(object.metadata.annotations) || !(''helm.sh/hook'' in object.metadata.annotations)'
      name: not-a-helm-hook
    - expression: '!has(object.metadata.ownerReferences) || !object.metadata.ownerReferences.exists(o,
        has(o.controller) && o.controller)'
      name: no-controller
    - expression: '!has(object.metadata.generateName)'
      name: no-generated-name
    - expression: '!has(object.metadata.deletionTimestamp)'
      name: not-being-deleted
    name: migrations.jobgate.io
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - jobgate-system
      matchLabels:
        jobgate.io/migrations: enabled
    objectSelector:
      matchExpressions:
      - key: jobgate.io/migration
        operator: NotIn
        values:
        - "false"
    rules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - jobs
      scope: Namespaced
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
  - admissionReviewVersions:
    - v1
    clientConfig:
      service:
        name: jobgate
        namespace: jobgate-system
        port: 443
    failurePolicy: Ignore
    matchConditions:
    - expression: object.metadata.labels['jobgate.io/wait-for'] != ''
      name: names-something
    name: gate.jobgate.io
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - jobgate-system
      matchLabels:
        jobgate.io/migrations: enabled
    objectSelector:
      matchExpressions:
      - key: jobgate.io/wait-for
        operator: Exists
    rules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
      scope: Namespaced
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
  - admissionReviewVersions:
    - v1
    clientConfig:
      service:
        name: jobgate
        namespace: jobgate-system
        port: 443
    failurePolicy: Ignore
    matchConditions:
    - expression: '!has(request.options.fieldManager) || request.options.fieldManager
        != ''jobgate'''
      name: not-by-jobgate
    - expression: has(object.metadata.annotations) && 'helm.sh/hook' in object.metadata.annotations
        && !object.metadata.annotations['helm.sh/hook'].matches('test|delete')
      name: a-helm-hook
    - expression: '!has(object.metadata.generateName)'
      name: no-generated-name
    name: hooks.jobgate.io
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - jobgate-system
      matchLabels:
        jobgate.io/migrations: enabled
    objectSelector:
      matchExpressions:
      - key: jobgate.io/migration
        operator: NotIn
        values:
        - "false"
    rules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - jobs
      scope: Namespaced
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: jobgate
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - admissionReviewVersions:
    - v1
    clientConfig:
      service:
        name: jobgate
        namespace: jobgate-system
        port: 443
    failurePolicy: Ignore
    matchConditions:
    - expression: object.?status.?commit.orValue('') != oldObject.?status.?commit.orValue('')
        || object.?status.?updateGeneration.orValue(0) != oldObject.?status.?updateGeneration.orValue(0)
        || object.?status.?observedGeneration.orValue(0) != oldObject.?status.?observedGeneration.orValue(0)
      name: moves-a-trigger
    name: gitrepos.jobgate.io
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - jobgate-system
    rules:
    - apiGroups:
      - fleet.cattle.io
      apiVersions:
      - v1alpha1
      operations:
      - UPDATE
      resources:
      - gitrepos/status
      scope: Namespaced
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
  - admissionReviewVersions:
    - v1
    clientConfig:
      service:
        name: jobgate
        namespace: jobgate-system
        port: 443
    failurePolicy: Ignore
    matchConditions: []
    name: expiry.jobgate.io
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - jobgate-system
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
    rules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - DELETE
      resources:
      - jobs
      scope: Namespaced
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: jobgate-writes
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  # Ahead of the schemas for service accounts, which are at 900 in kube-system and at 9000 elsewhere.
  matchingPrecedence: 849
  priorityLevelConfiguration: { name: jobgate-writes }
  distinguisherMethod: { type: ByNamespace }
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            namespace: "jobgate-system"
            name: "jobgate"
      resourceRules:
        - verbs: ["delete"]
          apiGroups: ["batch"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: jobgate
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  # Ahead of the schemas for service accounts, which are at 900 in kube-system and at 9000 elsewhere.
  matchingPrecedence: 850
  priorityLevelConfiguration: { name: jobgate }
  distinguisherMethod: { type: ByNamespace }
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            namespace: "jobgate-system"
            name: "jobgate"
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: jobgate-writes
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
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
kind: PriorityLevelConfiguration
metadata:
  name: jobgate
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: { queues: 16, handSize: 4, queueLengthLimit: 50 }
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: jobgate-bindings
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-jobgate
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:jobgate-system:jobgate'
  matchConstraints:
    resourceRules:
      - { apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [rolebindings], operations: [CREATE] }
  variables:
    - name: labels
      expression: namespaceObject.metadata.labels
    - name: isSelected
      expression: |-
        !("kubernetes.io/metadata.name" in variables.labels && variables.labels["kubernetes.io/metadata.name"] in ["kube-system","jobgate-system"]) &&
        ("jobgate.io/migrations" in variables.labels && variables.labels["jobgate.io/migrations"] in ["enabled"])
  validations:
    - expression: variables.isSelected
      message: jobgate may take its rights only in an enabled namespace
      reason: Forbidden
    - expression: >-
        object.metadata.name == 'jobgate-enabled' && object.roleRef.kind == 'ClusterRole' &&
        object.roleRef.name == 'jobgate-enabled' && object.?subjects.orValue([]).all(subject,
        subject.kind == 'ServiceAccount' && subject.name == 'jobgate' &&
        subject.?namespace.orValue('') == 'jobgate-system')
      message: jobgate may bind only the role jobgate-enabled, and only to itself
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: jobgate-jobs
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-jobgate
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:jobgate-system:jobgate'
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: jobgate-pods
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-jobgate
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:jobgate-system:jobgate'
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
        [dyn(object.spec), dyn(oldObject.spec)].all(side, side.all(key, key in ["schedulingGates"] ||
          (key in dyn(object.spec) && key in dyn(oldObject.spec) && dyn(object.spec)[key] == dyn(oldObject.spec)[key]))) &&
        [dyn(object.metadata), dyn(oldObject.metadata)].all(side, side.all(key, key in ["resourceVersion","generation","managedFields"] ||
          (key in dyn(object.metadata) && key in dyn(oldObject.metadata) && dyn(object.metadata)[key] == dyn(oldObject.metadata)[key])))))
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
        [dyn(object.metadata), dyn(oldObject.metadata)].all(side, side.all(key, key in ["labels","annotations","resourceVersion","generation","managedFields"] ||
          (key in dyn(object.metadata) && key in dyn(oldObject.metadata) && dyn(object.metadata)[key] == dyn(oldObject.metadata)[key]))))
      message: jobgate may change only a pod's labels and annotations
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: jobgate-webhooks
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-jobgate
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:jobgate-system:jobgate'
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
        [dyn(object.metadata), dyn(oldObject.metadata)].all(side, side.all(key, key in ["resourceVersion","generation","managedFields"] ||
          (key in dyn(object.metadata) && key in dyn(oldObject.metadata) && dyn(object.metadata)[key] == dyn(oldObject.metadata)[key])))
      message: jobgate may not change the metadata of a webhook configuration
      reason: Forbidden
    - expression: |-
        variables.after.map(hook, hook.name) == variables.before.map(hook, hook.name) &&
        variables.after.all(new, variables.before.filter(old, old.name == new.name).all(old,
          [dyn(new), dyn(old)].all(side, side.all(key, key in ["clientConfig"] ||
            (key in dyn(new) && key in dyn(old) && dyn(new)[key] == dyn(old)[key]))) &&
          has(new.clientConfig.service) && has(old.clientConfig.service) &&
          [dyn(new.clientConfig.service), dyn(old.clientConfig.service)].all(side, side.all(key, key in ["path"] ||
            (key in dyn(new.clientConfig.service) && key in dyn(old.clientConfig.service) && dyn(new.clientConfig.service)[key] == dyn(old.clientConfig.service)[key])))))
      message: jobgate may change only the caBundle and the path of a webhook
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: jobgate-gitrepos
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-jobgate
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:jobgate-system:jobgate'
  matchConstraints:
    resourceRules:
      - { apiGroups: [fleet.cattle.io], apiVersions: ["*"], resources: [gitrepos/status], operations: [UPDATE] }
  variables:
    - name: labels
      expression: namespaceObject.metadata.labels
    - name: isSelected
      expression: |-
        !("kubernetes.io/metadata.name" in variables.labels && variables.labels["kubernetes.io/metadata.name"] in ["kube-system","jobgate-system"])
    - name: before
      expression: dyn(oldObject).?status.orValue({})
    - name: after
      expression: dyn(object).?status.orValue({})
  validations:
    - expression: variables.isSelected
      message: jobgate may change GitRepos only in the namespaces that its gitrepos rule selects
      reason: Forbidden
    - expression: |-
        [dyn(variables.after), dyn(variables.before)].all(side, side.all(key, key in ["conditions"] ||
          (key in dyn(variables.after) && key in dyn(variables.before) && dyn(variables.after)[key] == dyn(variables.before)[key])))
      message: jobgate may change only the conditions in a GitRepo's status
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: jobgate-events
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-jobgate
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:jobgate-system:jobgate'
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: jobgate-bindings
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: jobgate-bindings
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: jobgate-jobs
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: jobgate-jobs
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: jobgate-pods
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: jobgate-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: jobgate-webhooks
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: jobgate-webhooks
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: jobgate-gitrepos
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: jobgate-gitrepos
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: jobgate-events
  labels:
    app.kubernetes.io/name: jobgate
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: jobgate-events
  validationActions: [Deny]
