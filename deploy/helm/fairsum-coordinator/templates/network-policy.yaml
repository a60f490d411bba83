apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "fairsum.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "fairsum.labels" . | nindent 6 }}
  policyTypes: [Ingress, Egress] # with no egress rule, since a coordinator dials nobody
  ingress:
    - ports: [{port: 8443}]
      {{- with .Values.siteCidrs }}
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
      {{- end }}
    {{- /* A rule with no peers would admit everyone. Probes come from the node, and need none. */}}
    {{- if and .Values.metrics.enabled .Values.metrics.from }}
    - from: {{ toJson .Values.metrics.from }}
      ports: [{port: 9090}]
    {{- end }}
