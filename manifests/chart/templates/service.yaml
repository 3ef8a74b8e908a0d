apiVersion: v1
kind: Service
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "jobgate.selector" . | nindent 4 }}
  ports:
    - name: https
      port: {{ .Values.service.port }}
      targetPort: https
    - name: ops
      port: {{ .Values.opsPort }}
      targetPort: ops
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "jobgate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: https }]
      from: {{ toJson .Values.networkPolicy.apiServer }}
    - ports: [{ port: ops }]
      from: {{ toJson .Values.networkPolicy.monitoring }}
{{- end }}
