{{- define "fairsum.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fairsum.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # By default, every mount would make the keys readable by the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: state
    persistentVolumeClaim:
      claimName: {{ .Values.state.existingClaim | default (printf "%s-state" .Release.Name) }}
  - name: tmp
    emptyDir: {}
{{- end }}

{{- define "fairsum.container" -}}
image: {{ required "Set image to the one that you built from deploy/Dockerfile." .Values.image | quote }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  # torch would otherwise start a thread for each of the node's cores.
  - name: OMP_NUM_THREADS
    valueFrom:
      resourceFieldRef: {resource: requests.cpu}
volumeMounts:
  - {name: state, mountPath: /var/lib/fairsum}
  - {name: tmp, mountPath: /tmp}
{{- end }}
