# Empty, so that rendering is repeatable and holds no key. The replicas fill it.
apiVersion: v1
kind: Secret
metadata:
  name: jobgate-certs
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
{{- if include "jobgate.isInjected" . }}
  # This Secret holds both CAs during a rotation, which the Certificate's own does not.
  annotations:
    cert-manager.io/allow-direct-injection: "true"
{{- end }}
type: Opaque
{{- if eq .Values.certificate.source "cert-manager" }}
{{- if not .Values.certificate.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "jobgate.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "jobgate.tlsSecret" . }}
  commonName: jobgate
  dnsNames: [jobgate.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.certificate.issuerRef | default (dict "name" "jobgate" "kind" "Issuer") | toJson }}
{{- end }}
