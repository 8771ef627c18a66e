{{- define "mortise.name" -}}
{{- $usual := contains "mortise" .Release.Name | ternary .Release.Name (printf "%s-mortise" .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "mortise.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "mortise.name" .) -}}
{{- end -}}

{{- define "mortise.selector" -}}
app.kubernetes.io/name: mortise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "mortise.ownLabels" -}}
{{ include "mortise.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "mortise.labels" -}}
{{- $own := include "mortise.ownLabels" . -}}
{{ $own }}
{{- range $key, $value := .Values.commonLabels }}
{{- if not (hasKey (fromYaml $own) $key) }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes the root and the labels of one object. Those win over commonLabels, and the chart's own win over both. */}}
{{- define "mortise.labelsWith" -}}
{{- $root := first . -}}
{{- merge (include "mortise.ownLabels" $root | fromYaml) (last .) ($root.Values.commonLabels | default dict) | toYaml -}}
{{- end -}}

{{- define "mortise.image" -}}
{{- $image := .Values.image -}}
{{- $tag := $image.tag | default (empty $image.digest | ternary .Chart.AppVersion "") -}}
{{ $image.repository }}{{ with $tag }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end -}}

{{- define "mortise.avoidance" -}}
{{- empty .Values.temporal.address | ternary "preferred" .Values.avoidManagedNodes -}}
{{- end -}}

{{/* Node selector terms for every Node that Mortise does not manage. Failing any one requirement is enough. */}}
{{- define "mortise.unmanagedTerms" -}}
{{- $terms := list -}}
{{- range regexFindAll "[^,(]+(\\([^)]*\\))?" .Values.managedNodes -1 -}}
  {{- $text := trim . -}}
  {{- $key := regexFind "[\\w./-]+" $text -}}
  {{- $rest := trimPrefix "!" $text | trim | trimPrefix $key | trim -}}
  {{- $opposite := dict "key" $key "operator" (hasPrefix "!" $text | ternary "Exists" "DoesNotExist") -}}
  {{- if $rest -}}
    {{- $values := regexReplaceAll "^(==?|!=|notin|in)|[()\\s]" $rest "" | splitList "," -}}
    {{- $opposite = dict "key" $key "operator" (regexMatch "^(!=|notin)" $rest | ternary "In" "NotIn") "values" $values -}}
  {{- end -}}
  {{- $expressions := list $opposite -}}
  {{- if eq $.Values.karpenterApi "own" -}}
    {{- $expressions = append $expressions (dict "key" "karpenter.k8s.aws/ec2nodeclass" "operator" "DoesNotExist") -}}
  {{- end -}}
  {{- $terms = append $terms (dict "matchExpressions" $expressions) -}}
{{- end -}}
{{- toJson $terms -}}
{{- end -}}

{{/*
The required node selector terms. A Node has to match only one term, so adding the user's terms to the chart's would let
a pod onto a managed Node. Each of the user's is joined with each of the chart's instead.
*/}}
{{- define "mortise.requiredTerms" -}}
{{- $terms := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list (.Values.affinity | default dict) -}}
{{- if eq (include "mortise.avoidance" .) "required" -}}
  {{- $joined := list -}}
  {{- range $theirs := $terms | default (list dict) -}}
    {{- range $ours := include "mortise.unmanagedTerms" $ | fromJsonArray -}}
      {{- $expressions := concat $ours.matchExpressions ($theirs.matchExpressions | default list) -}}
      {{- $joined = append $joined (set (deepCopy $theirs) "matchExpressions" $expressions) -}}
    {{- end -}}
  {{- end -}}
  {{- $terms = $joined -}}
{{- end -}}
{{- toJson $terms -}}
{{- end -}}

{{- define "mortise.affinity" -}}
{{- $affinity := .Values.affinity | default dict -}}
{{- $preferred := dig "nodeAffinity" "preferredDuringSchedulingIgnoredDuringExecution" list $affinity -}}
{{- $prefersUnmanaged := eq (include "mortise.avoidance" .) "preferred" -}}
nodeAffinity:
  {{- with include "mortise.requiredTerms" . | fromJsonArray }}
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms: {{ toJson . }}
  {{- end }}
  {{- if or $prefersUnmanaged $preferred }}
  preferredDuringSchedulingIgnoredDuringExecution:
    {{- if $prefersUnmanaged }}
    {{- range include "mortise.unmanagedTerms" . | fromJsonArray }}
    - { weight: 100, preference: {{ toJson . }} }
    {{- end }}
    {{- end }}
    {{- range $preferred }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- with omit $affinity "nodeAffinity" }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "mortise.probeNamespace" -}}
{{- .Values.settings.probeNamespace | default .Release.Namespace -}}
{{- end -}}

{{- define "mortise.env" -}}
{{- $pullSecrets := list -}}
{{- range .Values.image.pullSecrets }}{{ $pullSecrets = append $pullSecrets .name }}{{ end -}}
{{- $temporal := .Values.temporal -}}
{{- $tls := $temporal.tls -}}
{{- $env := dict
  "MORTISE_CLUSTER_NAME" .Values.clusterName
  "MORTISE_NODE_SELECTOR" .Values.managedNodes
  "MORTISE_KARPENTER_API" .Values.karpenterApi
  "MORTISE_TEMPORAL_UI_URL" $temporal.uiUrl
  "MORTISE_CONFIG" (and .Values.config "/etc/mortise/config/config.yaml")
  "MORTISE_PROBE_IMAGE" (include "mortise.image" .)
  "MORTISE_PROBE_NAMESPACE" (include "mortise.probeNamespace" .)
  "MORTISE_PROBE_PULL_SECRETS" (join "," $pullSecrets)
  "AWS_REGION" .Values.aws.region
  "TEMPORAL_ADDRESS" $temporal.address
  "TEMPORAL_NAMESPACE" $temporal.namespace
  "TEMPORAL_TLS" (and (or $tls.enabled $tls.serverName $tls.clientSecretName $tls.caSecretName) "true")
  "TEMPORAL_TLS_SERVER_NAME" $tls.serverName
  "TEMPORAL_TLS_CLIENT_CERT_PATH" (and $tls.clientSecretName "/etc/mortise/client/tls.crt")
  "TEMPORAL_TLS_CLIENT_KEY_PATH" (and $tls.clientSecretName "/etc/mortise/client/tls.key")
  "TEMPORAL_TLS_SERVER_CA_CERT_PATH" (and $tls.caSecretName "/etc/mortise/ca/ca.crt")
-}}
{{- if not $temporal.address -}}
  {{- if or $env.TEMPORAL_TLS $temporal.apiKey.secretName }}{{ fail "temporal.tls and temporal.apiKey need temporal.address." }}{{ end -}}
  {{- $_ := set $env "MORTISE_DATA_DIR" "/var/lib/mortise/temporal" -}}
  {{- $_ := set $env "MORTISE_LEASE" (printf "%s/%s" .Release.Namespace (include "mortise.name" .)) -}}
{{- end -}}
{{- range $name, $value := .Values.settings -}}
  {{- $_ := set $env (printf "MORTISE_%s" (snakecase $name | upper)) (toString $value) -}}
{{- end -}}
- { name: MORTISE_BIND_ADDRESS, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
{{- range $name, $value := $env }}
{{- if $value }}
{{- /* Kubernetes would expand $(NAME) in a value. */}}
- { name: {{ $name }}, value: {{ replace "$" "$$" $value | quote }} }
{{- end }}
{{- end }}
{{- with $temporal.apiKey.secretName }}
- name: TEMPORAL_API_KEY
  valueFrom:
    secretKeyRef: { name: {{ quote . }}, key: {{ quote $temporal.apiKey.key }} }
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}
