image:
  # No image is published. Build one from the Dockerfile and name it here.
  repository: registry.example.com/jobgate
  tag: ""
  # Wins over the tag, which is the chart's appVersion when empty.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

migrations:
  # enforce, warn or "off", as for gitrepos and releases. The chart grants only what the modes need.
  mode: enforce
  # Confines the rule to these namespaces, which must exist. Roles there take the place of the cluster-wide rules.
  namespaces: []
  # null selects the listed namespaces, or else those with the label. {} selects all but kube-system and jobgate's own.
  namespaceSelector: null
  # Under enforce, Fail blocks writes of Jobs in the selected namespaces while jobgate is down. Ignore admits them.
  failurePolicy: Ignore
  # Like every list that is null, it takes the default of its flag.
  words: null
  keepRuns: 3
  # Lets jobgate read Secrets in enabled namespaces. Without it, inputs: All counts no Secret, and Helm's revisions go unseen.
  readHelmRecords: true
  sidecars: null
  historyDays: 30
  # The cluster's policies: concurrency, inputs, ignore, ttl, rollback, jobs and runWhen.
  defaults:
    concurrency: Queue
    inputs: All
    ignore: [labels, resources, scheduling]
    ttl: KeepLatest
    rollback: Skip
    jobs: Migrations
    runWhen: AsDeclared

gate:
  # While jobgate is down, Ignore admits a pod that should wait, and Fail refuses every pod with the label.
  failurePolicy: Ignore

gitrepos:
  mode: enforce
  # Confines the rule to these namespaces, as for migrations.
  namespaces: []
  namespaceSelector: {}
  exemptUsers: null

# Reads release payloads and impersonates Fleet's agent, which amounts to cluster-admin.
releases:
  mode: "off"
  # Each must exist. On Rancher's management cluster, add cattle-fleet-local-system.
  agentNamespaces: [cattle-fleet-system]
  # Where release records are watched.
  namespaceSelector: {}
  # The namespaces of the downstream clusters that run jobgate, where their BundleDeployments live.
  clusterNamespaceSelector: {}
  # What Fleet's agent cannot delete while jobgate is down, and so retries later: none, held or all.
  # held is whatever is in a handover or holds data, such as a volume claim.
  failClosed: held

audit:
  # "0" turns the server's audit off, along with the permissions that only it needs.
  interval: 1h

certificate:
  # jobgate, cert-manager or secret.
  source: jobgate
  # For `secret`: holds tls.crt, tls.key and ca.crt, valid for `jobgate.NAMESPACE.svc`.
  secretName: ""
  # For `cert-manager`. When empty, the chart makes a self-signed Issuer.
  issuerRef: {}
  overlap: 10m

# The CA of the client certificate that the API server presents to webhooks. With it, the token is off.
# With certificate.source=cert-manager too, jobgate is not allowed to patch its webhook configurations.
clientCa:
  # One of these two, in jobgate's namespace.
  secretName: ""
  configMapName: ""
  key: ca.crt

# ValidatingAdmissionPolicies that narrow what jobgate's own account may write. Without them, it could give itself its
# rights in any namespace, unless migrations.namespaces is a list.
fence:
  enabled: true

# A FlowSchema and a priority level, so that jobgate's lookups do not queue behind the writes that wait for them.
flowControl:
  enabled: true

rbac:
  create: true
serviceAccount:
  create: true
  name: jobgate
  annotations: {}
# For both webhook configurations.
webhookAnnotations: {}

replicas: 2
# "::" on an IPv6 cluster.
host: 0.0.0.0
port: 8443
opsPort: 8080
# For control planes that cannot reach pod addresses. The restricted pod standard forbids it.
hostNetwork: false
service:
  port: 443

networkPolicy:
  enabled: false
  # NetworkPolicy peers. An empty list admits any source to that port.
  apiServer: []
  monitoring: []

serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

logLevel: info
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# No CPU limit: a throttled webhook slows every write that waits for it.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 256Mi
priorityClassName: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
