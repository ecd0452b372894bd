# docs/production.md says how to install, grow and shrink a cluster.

# The image that you have built from the Dockerfile.
image: shardd:latest
# Any image with sh and curl. It looks up a node's zone, and removes old backups.
toolsImage: curlimages/curl:8.11.1
imagePullSecrets: []

# The number of pods. Decommission the last one before you lower it.
nodes: 3
# Copies of each shard in a new cluster: 1, 3, 5 or 7. Afterwards, use `shardctl config set replicas`.
replicas: 3
# Whether a new cluster also serves etcd's API. It cannot be changed afterwards.
etcd: false

# The label of a Kubernetes node that names its zone. Pods run only on nodes that have it, spread evenly over its values.
# Make it empty if there are no zones.
zoneLabel: topology.kubernetes.io/zone
# Keeps two pods from sharing a Kubernetes node, and so from failing together.
onePodPerNode: true
nodeSelector: {}
tolerations: []
clusterDomain: cluster.local

# Secrets with ca.crt, tls.crt and tls.key.
tls:
  # For the nodes. By default NAME-node, where NAME is the StatefulSet's.
  nodeSecret: ""
  # An admin's, for the Jobs. By default NAME-root.
  adminSecret: ""

# A node's --memory. Keep the limit below at one and a half times this.
memory: 1GiB
resources:
  requests: {cpu: "1", memory: 1536Mi}
  limits: {memory: 1536Mi}
# Any other flags, as variables: [{name: SHARDD_LOG_LEVEL, value: debug}]
env: []

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "7500"

# Each node's volume. Kubernetes does not let these change after the install.
storage:
  size: 100Gi
  className: ""

backup:
  enabled: true
  schedule: "0 3 * * *"
  # A Job that has not finished in this time fails, so that it does not hold up the next.
  deadlineMinutes: 720
  # How many backups to keep.
  keep: 7
  # A PersistentVolumeClaim of your own. Without one the chart makes NAME-backups, which outlasts the release.
  claim: ""
  size: 200Gi
  className: ""
