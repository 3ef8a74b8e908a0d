apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api
spec:
  selector:
    matchLabels: { app: {{ .Release.Name }}-api }
  template:
    metadata:
      labels:
        {{- merge (dict "app" (printf "%s-api" .Release.Name)) .Values.podLabels | toYaml | nindent 8 }}
    spec:
      containers:
        - name: api
          image: "shop:{{ .Values.tag }}"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-db-migrate
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: "shop:{{ .Values.tag }}"
          args: [migrate, up]
