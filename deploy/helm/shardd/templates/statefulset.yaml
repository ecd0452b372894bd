{{- $name := include "shardd.name" . -}}
{{- if lt (int .Values.nodes) (int .Values.replicas) }}{{ fail "nodes must be at least replicas" }}{{ end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "shardd.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.nodes }}
  # After an outage no node is ready until a majority runs, so none may wait for another. Updates still go one at a time.
  podManagementPolicy: Parallel
  # This outlasts the time for which DNS may give a restarted pod's old address.
  minReadySeconds: 30
  selector:
    matchLabels: {{- include "shardd.nodeLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shardd.nodeLabels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "shardd.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 60
      {{- if .Values.onePodPerNode }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "shardd.nodeLabels" . | nindent 18 }}
      {{- end }}
      {{- if .Values.zoneLabel }}
      topologySpreadConstraints:
        - topologyKey: {{ quote .Values.zoneLabel }}
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {{- include "shardd.nodeLabels" . | nindent 14 }}
      initContainers:
        - name: zone
          image: {{ quote .Values.toolsImage }}
          {{- include "shardd.container" . | nindent 10 }}
          command:
            - sh
            - -c
            - | {{- .Files.Get "files/zone.sh" | nindent 14 }}
          env:
            - name: ZONE_LABEL
              value: {{ quote .Values.zoneLabel }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: api, mountPath: /api, readOnly: true}
            - {name: zone, mountPath: /zone}
      {{- end }}
      containers:
        - name: shardd
          image: {{ quote .Values.image }}
          {{- include "shardd.container" . | nindent 10 }}
          command: [shardd, start, --data, /var/lib/shardd/data]
          env:
            {{- include "shardd.podName" . | nindent 12 }}
            - name: SHARDD_CLUSTER
              value: {{ .Release.Namespace }}/{{ $name }}
            - name: SHARDD_LISTEN
              value: ":7400"
            - name: SHARDD_ADVERTISE
              value: $(POD_NAME).{{ include "shardd.domain" . }}:7400
            - name: SHARDD_JOIN
              value: {{ include "shardd.seeds" . }}
            - name: SHARDD_HTTP
              value: ":7500"
            - name: SHARDD_CERTS
              value: /certs
            - name: SHARDD_MEMORY
              value: {{ quote .Values.memory }}
            {{- if .Values.zoneLabel }}
            - name: SHARDD_ZONE_FILE
              value: /zone/name
            {{- end }}
            {{- include "shardd.shardctlEnv" . | nindent 12 }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: shardd, containerPort: 7400}
            - {name: http, containerPort: 7500}
          # A node answers once it has loaded its shards, for which this allows half an hour.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/shardd}
            - {name: certs, mountPath: /certs, readOnly: true}
            {{- if .Values.zoneLabel }}
            - {name: zone, mountPath: /zone, readOnly: true}
            {{- end }}
      volumes:
        {{- include "shardd.certs" (.Values.tls.nodeSecret | default (printf "%s-node" $name)) | nindent 8 }}
        {{- if .Values.zoneLabel }}
        - name: zone
          emptyDir: {}
        # Only the container that looks up the zone is given a way into the Kubernetes API.
        - name: api
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec: {{- include "shardd.claim" .Values.storage | nindent 8 }}
