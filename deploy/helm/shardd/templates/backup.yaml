{{- if .Values.backup.enabled -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "shardd.name" . }}-backup
  labels: {{- include "shardd.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: {{ mul .Values.backup.deadlineMinutes 60 }}
      template:
        metadata:
          labels: {{- include "shardd.labels" . | nindent 12 }}
        spec:
          {{- include "shardd.pod" . | nindent 10 }}
          restartPolicy: Never
          # Each step runs only if those before it have succeeded.
          initContainers:
            - name: remove-failed
              image: {{ quote .Values.toolsImage }}
              {{- include "shardd.container" . | nindent 14 }}
              # Anything newer may belong to another Job that is running, or has just been told to stop.
              command:
                - sh
                - -c
                - find /backups -maxdepth 1 -name 'partial-*' -mmin +{{ add .Values.backup.deadlineMinutes 5 }} -exec rm -rf {} +
              volumeMounts:
                - {name: backups, mountPath: /backups}
            - name: backup
              image: {{ quote .Values.image }}
              {{- include "shardd.container" . | nindent 14 }}
              command: [shardctl, backup, /backups/partial-$(POD_NAME)]
              env:
                {{- include "shardd.podName" . | nindent 16 }}
                {{- include "shardd.shardctlEnv" . | nindent 16 }}
              volumeMounts:
                - {name: backups, mountPath: /backups}
                - {name: certs, mountPath: /certs, readOnly: true}
            - name: verify
              image: {{ quote .Values.image }}
              {{- include "shardd.container" . | nindent 14 }}
              command: [shardctl, restore, /backups/partial-$(POD_NAME), --verify]
              env: {{- include "shardd.podName" . | nindent 16 }}
              volumeMounts:
                - {name: backups, mountPath: /backups}
          containers:
            - name: keep
              image: {{ quote .Values.toolsImage }}
              {{- include "shardd.container" . | nindent 14 }}
              command:
                - sh
                - -c
                - | {{- .Files.Get "files/keep.sh" | nindent 18 }}
              env:
                {{- include "shardd.podName" . | nindent 16 }}
                - name: KEEP
                  value: {{ quote .Values.backup.keep }}
              volumeMounts:
                - {name: backups, mountPath: /backups}
          volumes:
            {{- include "shardd.adminCerts" . | nindent 12 }}
            {{- include "shardd.backups" . | nindent 12 }}
{{- if not .Values.backup.claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "shardd.name" . }}-backups
  labels: {{- include "shardd.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec: {{- include "shardd.claim" .Values.backup | nindent 2 }}
{{- end }}
{{- end }}
