{{- $isOnePod := empty .Values.temporal.address }}
{{- $hasVolume := and $isOnePod (dig "persistence" "enabled" false (.Values.allInOne | default dict)) }}
{{- range $role := $isOnePod | ternary (list "all-in-one") (list "worker" "operator") }}
{{- with $ }}
{{- $name := $isOnePod | ternary (include "mortise.name" .) (printf "%s-%s" (include "mortise.name" .) $role) }}
{{- $values := get .Values ($isOnePod | ternary "allInOne" $role) | default dict }}
{{- $selector := printf "%s\napp.kubernetes.io/component: %s" (include "mortise.selector" .) $role }}
{{- $secrets := dict "client" .Values.temporal.tls.clientSecretName "ca" .Values.temporal.tls.caSecretName "secrets" .Values.configSecretName }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if .Values.config }}
{{- $_ := set $secrets "config" (printf "%s-config" (include "mortise.name" .)) }}
{{- $_ := set $annotations "checksum/config" (toJson .Values.config | sha256sum) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
  {{- if and $isOnePod (not $hasVolume) }}
  annotations:
    # When Mortise drains its own node, the next pod has to be Ready before this one goes.
    mortise.sh/surge: 'true'
    # The emptyDir holds Temporal's database, whose loss Mortise survives.
    mortise.sh/accept: EmptyDirData
  {{- end }}
spec:
  replicas: {{ $isOnePod | ternary 1 $values.replicas }}
  {{- if $hasVolume }}
  # Two pods cannot share the database. This strategy, unlike Recreate, can be switched to under server-side apply.
  strategy: { rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } }
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) .Values.podLabels (.Values.commonLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: {{ include "mortise.serviceAccount" . }}
      # They would arrive as MORTISE_* and TEMPORAL_* variables, which are settings.
      enableServiceLinks: false
      priorityClassName: {{ quote .Values.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{- include "mortise.affinity" . | nindent 8 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      securityContext:
        {{- if hasKey .Values "podSecurityContext" }}
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
        {{- else }}
        {{- /* An upgrade with --reuse-values has no such key, and must not lose these. */}}
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
        {{- end }}
      containers:
        - name: {{ $role }}
          image: {{ include "mortise.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [{{ $isOnePod | ternary "run" $role }}]
          env: {{- include "mortise.env" . | nindent 12 }}
          {{- with .Values.configSecretName }}
          envFrom: [{ secretRef: { name: {{ quote . }} } }]
          {{- end }}
          ports:
            - { name: metrics, containerPort: 8080 }
            - { name: health, containerPort: 8081 }
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            timeoutSeconds: 5
          resources: {{ toJson $values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            {{- if $isOnePod }}
            - { name: temporal, mountPath: /var/lib/mortise }
            {{- end }}
            {{- range $folder, $secret := $secrets }}
            {{- if $secret }}
            - { name: {{ $folder }}, mountPath: /etc/mortise/{{ $folder }}, readOnly: true }
            {{- end }}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if $hasVolume }}
        - { name: temporal, persistentVolumeClaim: { claimName: {{ $name }} } }
        {{- else if $isOnePod }}
        - { name: temporal, emptyDir: {} }
        {{- end }}
        {{- range $folder, $secret := $secrets }}
        {{- if $secret }}
        - { name: {{ $folder }}, secret: { secretName: {{ quote $secret }}, defaultMode: 288 } }
        {{- end }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if $hasVolume }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: {{ $values.persistence.size | quote }} } }
  {{- with $values.persistence.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # While Temporal is down no replica is Ready, and that must not block another's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
