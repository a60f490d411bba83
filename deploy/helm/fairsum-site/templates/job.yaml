{{- if .Values.study }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed or started again, so each upgrade makes a new one, which resumes.
  name: {{ .Release.Name }}-run-{{ .Release.Revision }}
  labels: {{- include "fairsum.labels" . | nindent 4 }}
spec:
  backoffLimit: {{ .Values.retries }}
  podReplacementPolicy: Failed # a home takes one process at a time
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # These need a person: a refusal, a stopped run, a full disk or bad input.
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2]}
  template:
    metadata:
      labels:
        {{- include "fairsum.labels" . | nindent 8 }}
        app.kubernetes.io/component: run
    spec:
      {{- include "fairsum.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: run
          args:
            - participant
            - run
            - home
            - {{ printf "%v.json" .Values.study | quote }}
            - --health=0.0.0.0:8081
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.metrics.enabled }}
            - --metrics=0.0.0.0:9090
            {{- end }}
          ports:
            - {name: health, containerPort: 8081}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 9090}
            {{- end }}
          startupProbe:
            grpc: {port: 8081}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            grpc: {port: 8081}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10 # reading a large file can keep the interpreter busy
          readinessProbe:
            grpc: {port: 8081, service: fairsum.v1.Federation}
            timeoutSeconds: 5
          {{- include "fairsum.container" . | nindent 10 }}
{{- end }}
