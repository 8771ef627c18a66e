# Required: the name in the instances' kubernetes.io/cluster/<name> tag.
clusterName: ''

temporal:
  # host:port. With none, Mortise runs as one pod that has a Temporal of its own.
  address: ''
  namespace: default
  # Where people reach the Temporal UI, for the links of `mortise why`.
  uiUrl: ''
  # A Secret that holds an API key, which implies TLS.
  apiKey: { secretName: '', key: api-key }
  tls:
    # Any of the settings below turns it on too.
    enabled: false
    serverName: ''
    # A Secret with tls.crt and tls.key.
    clientSecretName: ''
    # A Secret with ca.crt. It may be the same one.
    caSecretName: ''

# The Nodes to manage, in `kubectl -l` syntax. Deleting one of them terminates its instance.
managedNodes: mortise.sh/managed=true

# observe leaves Karpenter's objects alone; own manages them in Karpenter's place, and widens RBAC for that.
karpenterApi: observe

# Any other flag of `mortise run`, in camel case: { maxDraining: 10%, interruptionQueue: prod-mortise }.
settings: {}

# Hooks and notifications: the file of `--config`. It is stored as a Secret, and a change of it restarts the pods.
config: {}
# A Secret of yours for what that file refers to. Each key is a variable, for urlEnv and headersEnv, and also a file in
# /etc/mortise/secrets, for caFile. Restart the pods after a rotation.
configSecretName: ''

crds:
  # Creates those of Karpenter's three CRDs that the cluster lacks. The chart never changes or deletes one.
  install: false
  # Creates the NodeRollout and NodeRolloutPolicy CRDs if the cluster lacks them, and then keeps them current.
  rollouts: true

# What the names of the chart's objects begin with. By default it is the release's name, with "-mortise" if it lacks that.
# It also renames the service account, which IRSA and Pod Identity refer to.
fullnameOverride: ''
# Labels for every object of the release and for its pods. They enter no selector, so they may change in an upgrade.
commonLabels: {}

# No image is published: build the Dockerfile, and push it where your nodes can pull it.
image:
  repository: mortise
  # By default, the chart's appVersion.
  tag: ''
  # Such as sha256:0123... It decides which image is pulled, whatever the tag is.
  digest: ''
  pullPolicy: IfNotPresent
  pullSecrets: []

aws:
  # For IRSA. Pod Identity needs its agent add-on, and its association before the pods start.
  roleArn: ''
  # IRSA and Pod Identity both supply it.
  region: ''

serviceAccount:
  create: true
  # By default, the release's name.
  name: ''
  annotations: {}

# The one pod that runs without temporal.address.
allInOne:
  resources:
    requests: { cpu: 250m, memory: 768Mi }
    limits: { memory: 2Gi }
  # A volume only keeps `mortise history` when the pod moves. The new pod then cannot start before the old one has gone.
  persistence: { enabled: false, size: 5Gi, storageClassName: '' }

# These two run with temporal.address.
worker:
  replicas: 2
  resources:
    requests: { cpu: 250m, memory: 512Mi }
    limits: { memory: 1536Mi }

operator:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }

# Whether keeping off the nodes that Mortise manages is required or preferred. The one pod only ever prefers it.
avoidManagedNodes: required
# It adds to that rule and never replaces it: where both are required, a node has to satisfy both.
affinity: {}
nodeSelector: {}
tolerations:
  - { key: CriticalAddonsOnly, operator: Exists }
priorityClassName: system-cluster-critical
podAnnotations: {}
podLabels: {}
# Your fields are merged into these, and null removes one. Secrets are mounted for fsGroup to read, so remove that only
# where the platform assigns its own.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile: { type: RuntimeDefault }
extraEnv: []
# Every pod gets these. The chart's own volumes are named client, ca, config, secrets and temporal.
extraVolumes: []
extraVolumeMounts: []

# A ConfigMap with the Grafana dashboard, under the label that Grafana's sidecar looks for.
dashboard:
  enabled: false
  labels: { grafana_dashboard: '1' }

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  stuckAfterSeconds: 3600
  labels: {}
