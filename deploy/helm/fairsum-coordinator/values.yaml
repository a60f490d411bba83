# Required: Fairsum has no published image.
image: ""
imagePullSecrets: []

# NAME runs the proposal NAME.json on the volume. Empty gives the desk pod instead.
study: ""
# Restarts after a kill, such as for memory. Evictions do not count.
retries: 10

state:
  existingClaim: ""
  storageClass: ""
  size: 10Gi
  # Keeps a second pod off the home. It needs a CSI driver; without one, use ReadWriteOnce.
  accessMode: ReadWriteOncePod

# It must pass TCP through: TLS ends at the coordinator.
service:
  type: LoadBalancer
  port: 8443
  annotations: {}
# Where the sites dial from. Empty admits any address, and leaves the rest to mutual TLS.
siteCidrs: []

logFormat: json
metrics:
  enabled: false
  # Network policy peers that may scrape. Empty admits nobody.
  from: []

resources:
  requests: {cpu: 1, memory: 1Gi}
  limits: {memory: 4Gi}
nodeSelector: {}
tolerations: []
