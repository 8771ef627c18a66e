{{- /*
Deleting a CRD deletes all its objects, and with NodeClaims the fleet. So Helm and Argo CD are both told to keep each one.
None is a hook, since Argo CD deletes a hook before each sync or after a failed one.
*/}}
{{- $crds := list }}
{{- if .Values.crds.install }}{{ $crds = .Files.Get "files/crds.yaml" | splitList "\n---\n" }}{{ end }}
{{- /* An upgrade with --reuse-values has no such key. */}}
{{- if dig "rollouts" true .Values.crds }}{{ $crds = .Files.Get "files/rollouts-crd.yaml" | splitList "\n---\n" | concat $crds }}{{ end }}
{{- range $crds }}
{{- $crd := fromYaml . }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $isServed := $.Capabilities.APIVersions.Has (printf "%s/%s/%s" $crd.spec.group (first $crd.spec.versions).name $crd.spec.names.kind) }}
{{- $release := printf "%s/%s" (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $found) (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) }}
{{- /* One of Karpenter's is only ever created, since Karpenter may have a newer one by the next upgrade. */}}
{{- $isKeptCurrent := and (eq $crd.spec.group "mortise.sh") (or (not $found) (eq $release (printf "%s/%s" $.Release.Namespace $.Release.Name))) }}
{{- if or $isKeptCurrent (not (or $isServed $found)) }}
{{- $_ := set $crd.metadata "annotations" (dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "argocd.argoproj.io/compare-options" "IgnoreExtraneous"
) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
