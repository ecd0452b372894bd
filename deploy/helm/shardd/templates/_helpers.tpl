{{/* The name of the StatefulSet and its Service. It is short enough for the names that Kubernetes derives from it. */}}
{{- define "shardd.name" -}}
{{- $name := ternary .Release.Name (printf "%s-shardd" .Release.Name) (contains "shardd" .Release.Name) -}}
{{- if gt (len $name) 45 }}{{ fail "the release's name is too long; use at most 38 characters" }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* The DNS name that stands for all the nodes. Each has a name of its own below it. */}}
{{- define "shardd.domain" -}}
{{ include "shardd.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The first three nodes. They stay the same as a cluster of three or more grows, so that restarts no pod. */}}
{{- define "shardd.seeds" -}}
{{- range $i := until (int (min .Values.nodes 3)) -}}
{{ if $i }},{{ end }}{{ include "shardd.name" $ }}-{{ $i }}.{{ include "shardd.domain" $ }}:7400
{{- end -}}
{{- end }}

{{- define "shardd.labels" -}}
app.kubernetes.io/name: shardd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The labels of the nodes' pods, which those of the Jobs must not match. */}}
{{- define "shardd.nodeLabels" -}}
{{ include "shardd.labels" . }}
app.kubernetes.io/component: node
{{- end }}

{{/* What every pod has. With "shardd.container", it meets the restricted Pod Security Standard. */}}
{{- define "shardd.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "shardd.container" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "shardd.podName" -}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
{{- end }}

{{/* What lets shardctl reach the cluster, given the volume "certs". */}}
{{- define "shardd.shardctlEnv" -}}
- name: SHARDCTL_ENDPOINTS
  value: {{ include "shardd.domain" . }}:7400
- name: SHARDCTL_CERTS
  value: /certs
{{- end }}

{{/* A volume of certificates, from the Secret with the given name. The pod's group may read it. */}}
{{- define "shardd.certs" -}}
- name: certs
  secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
{{- end }}

{{- define "shardd.adminCerts" -}}
{{ include "shardd.certs" (.Values.tls.adminSecret | default (printf "%s-root" (include "shardd.name" .))) }}
{{- end }}

{{- define "shardd.backups" -}}
- name: backups
  persistentVolumeClaim: {claimName: {{ .Values.backup.claim | default (printf "%s-backups" (include "shardd.name" .)) | quote }}}
{{- end }}

{{/* The spec of a claim, from values with a size and a className. */}}
{{- define "shardd.claim" -}}
accessModes: [ReadWriteOnce]
resources: {requests: {storage: {{ quote .size }}}}
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}
