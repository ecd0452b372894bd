apiVersion: v1
kind: Service
metadata:
  name: {{ include "shardd.name" . }}
  labels: {{- include "shardd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A node becomes ready by talking to the others, so its name must resolve before that.
  publishNotReadyAddresses: true
  selector: {{- include "shardd.nodeLabels" . | nindent 4 }}
  ports:
    - {name: shardd, port: 7400}
    - {name: http, port: 7500}
