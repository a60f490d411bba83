{{- if not .Values.state.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-state
  labels: {{- include "fairsum.labels" . | nindent 4 }}
  annotations:
    # The keys and the records of past studies must outlive the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.state.accessMode }}]
  {{- with .Values.state.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.state.size }}
{{- end }}
