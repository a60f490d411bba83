apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "fairsum.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "fairsum.labels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with no peers would admit everyone. Probes come from the node, and need none. */}}
  {{- if and .Values.metrics.enabled .Values.metrics.from }}
  ingress:
    - from: {{ toJson .Values.metrics.from }}
      ports: [{port: 9090}]
  {{- end }}
  egress:
    - to:
        {{- range .Values.egress.cidrs }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- else }}
        {{- fail "Set egress.cidrs to the coordinator's or the proxy's addresses, as in {203.0.113.7/32}." }}
        {{- end }}
      ports: [{port: {{ .Values.egress.port }}}]
    {{- with .Values.egress.dns }}
    - to: {{ toJson . }}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- end }}
