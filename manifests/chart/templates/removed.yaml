{{- /* Renders nothing. A value that is gone must not pass for one that still works. */}}
{{- $migrations := .Values.migrations }}
{{- $defaults := $migrations.defaults | default dict }}
{{- $removed := list }}
{{- range $name := list "createJobs" "watchingManagers" "keepReceipts" }}
{{- if not (kindIs "invalid" (index $migrations $name)) }}{{ $removed = append $removed (print "migrations." $name) }}{{ end }}
{{- end }}
{{- range $name := list "strategy" "failedPods" }}
{{- if index $defaults $name }}{{ $removed = append $removed (print "migrations.defaults." $name) }}{{ end }}
{{- end }}
{{- if eq (toString $defaults.concurrency) "Forbid" }}{{ $removed = append $removed "migrations.defaults.concurrency=Forbid" }}{{ end }}
{{- with $removed }}
{{- fail (printf "these values were removed: %s. See CHANGELOG.md. If --reuse-values brought them, use --reset-then-reuse-values" (join ", " .)) }}
{{- end }}
