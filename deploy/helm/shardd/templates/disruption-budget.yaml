apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "shardd.name" . }}
  labels: {{- include "shardd.labels" . | nindent 4 }}
spec:
  # Any two nodes may be a majority of some shard.
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "shardd.nodeLabels" . | nindent 6 }}
