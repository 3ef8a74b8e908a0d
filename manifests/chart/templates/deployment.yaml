{{- $clientCa := include "jobgate.clientCa" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "jobgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "jobgate.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "jobgate.serviceAccount" . | quote }}
      # The Service would add JOBGATE_PORT=tcp://... to the environment, where jobgate reads its flags.
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "jobgate.selector" $ | nindent 14 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: jobgate
          {{- with .Values.image }}
          image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion)) (not (empty .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - serve
            - {{ printf "--host=%s" .Values.host | quote }}
            - --port={{ .Values.port }}
            - --ops-port={{ .Values.opsPort }}
            - --namespace={{ .Release.Namespace }}
            - --cert-secret=jobgate-certs
            - --cert-overlap={{ .Values.certificate.overlap }}
            {{- with include "jobgate.tlsSecret" . }}
            - --tls-secret={{ . }}
            {{- end }}
            {{- if $clientCa }}
            - --client-ca=/etc/jobgate/client-ca/ca.crt
            - --trust-token=false
            {{- end }}
            {{- if include "jobgate.isInjected" . }}
            - --patch-webhooks=false
            {{- end }}
            - --migrations={{ include "jobgate.mode" .Values.migrations }}
            - --gitrepos={{ include "jobgate.mode" .Values.gitrepos }}
            - --releases={{ include "jobgate.mode" .Values.releases }}
            {{- with .Values.migrations.namespaces }}
            - --migration-namespaces={{ join "," . }}
            {{- else }}
            - --bind-account={{ include "jobgate.serviceAccount" $ }}
            {{- end }}
            {{- with .Values.gitrepos.namespaces }}
            - --gitrepo-namespaces={{ join "," . }}
            {{- end }}
            - --keep-runs={{ .Values.migrations.keepRuns }}
            - --gate-failure-policy={{ (.Values.gate).failurePolicy | default "Ignore" }}
            {{- if not .Values.migrations.readHelmRecords }}
            - --read-helm-records=false
            {{- end }}
            {{- if not (kindIs "invalid" .Values.migrations.historyDays) }}
            - --history-days={{ .Values.migrations.historyDays }}
            {{- end }}
            {{- range $policy, $value := .Values.migrations.defaults }}
            {{- if not (kindIs "invalid" $value) }}
            - {{ printf "--%s=%s" (kebabcase $policy) (join "," $value) | quote }}
            {{- end }}
            {{- end }}
            - --audit-interval={{ .Values.audit.interval }}
            - --log-level={{ .Values.logLevel }}
            {{- range $flag, $list := dict "migration-words" .Values.migrations.words "sidecars" .Values.migrations.sidecars "exempt-users" .Values.gitrepos.exemptUsers "agent-namespaces" .Values.releases.agentNamespaces }}
            {{- if not (kindIs "invalid" $list) }}
            - {{ printf "--%s=%s" $flag (join "," $list) | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: https
              containerPort: {{ .Values.port }}
            - name: ops
              containerPort: {{ .Values.opsPort }}
          readinessProbe:
            httpGet: { path: /readyz, port: ops }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: ops }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- $mounts := .Values.extraVolumeMounts | default list }}
          {{- $volumes := .Values.extraVolumes | default list }}
          {{- with $clientCa }}
          {{- $mounts = append $mounts (dict "name" "client-ca" "mountPath" "/etc/jobgate/client-ca" "readOnly" true) }}
          {{- $volumes = append $volumes (set (fromYaml .) "name" "client-ca") }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A broken jobgate must not hold up a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "jobgate.selector" . | nindent 6 }}
{{- end }}
