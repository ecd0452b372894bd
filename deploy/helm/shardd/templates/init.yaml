{{- /* Only an install founds a cluster. If an upgrade did, it could put an empty one in the place of lost volumes. */ -}}
{{- if .Release.IsInstall -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "shardd.name" . }}-init
  labels: {{- include "shardd.labels" . | nindent 4 }}
spec:
  backoffLimit: 20
  template:
    metadata:
      labels: {{- include "shardd.labels" . | nindent 8 }}
    spec:
      {{- include "shardd.pod" . | nindent 6 }}
      restartPolicy: OnFailure
      containers:
        - name: init
          image: {{ quote .Values.image }}
          {{- include "shardd.container" . | nindent 10 }}
          command: [shardctl, init, --replicas, {{ quote .Values.replicas }}, --timeout, 5m{{ if .Values.etcd }}, --etcd{{ end }}]
          env: {{- include "shardd.shardctlEnv" . | nindent 12 }}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: true}
      volumes:
        {{- include "shardd.adminCerts" . | nindent 8 }}
        {{- if and .Values.backup.enabled (not .Values.backup.claim) }}
        # Many storage classes bind a claim only once a pod names it, and `helm install --wait` waits for that.
        {{- include "shardd.backups" . | nindent 8 }}
        {{- end }}
{{- end }}
