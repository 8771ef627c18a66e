{{- $name := include "mortise.name" . }}
{{- /* What is not in the release's namespace carries that in its name. */}}
{{- $global := printf "%s:%s" .Release.Namespace $name }}
{{- if .Values.serviceAccount.create }}
{{- $annotations := deepCopy .Values.serviceAccount.annotations }}
{{- with .Values.aws.roleArn }}{{ $_ := set $annotations "eks.amazonaws.com/role-arn" . }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "mortise.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
  annotations: {{ toJson $annotations }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
rules:
  - { apiGroups: [''], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
  - { apiGroups: [''], resources: [nodes, pods], verbs: [get, list, watch, patch, delete] }
  - { apiGroups: [''], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: [''], resources: [pods/eviction, events], verbs: [create] }
  - { apiGroups: [''], resources: [persistentvolumes, services], verbs: [list, watch] }
  - { apiGroups: [apps], resources: [deployments], verbs: [list, watch] }
  - { apiGroups: [apps], resources: [statefulsets, daemonsets, replicasets], verbs: [list, watch] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
  - { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch] }
  # Retiring one of Karpenter's nodes ends with this.
  - { apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [delete] }
  # For rollouts, which also check where pods would fit, and which of a NodePool's nodes have drifted.
  - { apiGroups: [mortise.sh], resources: [noderollouts], verbs: [get, list, watch, patch] }
  - { apiGroups: [mortise.sh], resources: [noderollouts/status], verbs: [patch] }
  - { apiGroups: [''], resources: [namespaces], verbs: [list] }
  # A halt quotes the last warning of the pods that failed.
  - { apiGroups: [''], resources: [events], verbs: [list] }
  - { apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list] }
  - { apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list] }
  - { apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get] }
  # A NodeRolloutPolicy creates rollouts, and deletes those that have ended long ago.
  - { apiGroups: [mortise.sh], resources: [noderolloutpolicies], verbs: [get, list, watch] }
  - { apiGroups: [mortise.sh], resources: [noderolloutpolicies/status], verbs: [patch] }
  - { apiGroups: [mortise.sh], resources: [noderollouts], verbs: [create, delete] }
  # A rollout of one of Karpenter's pools creates each new NodeClaim, and pauses drift by a budget.
  - { apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, create] }
  - { apiGroups: [karpenter.sh], resources: [nodepools/finalizers], verbs: [update] }
  - { apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [get] }
  # After a hand-back to Karpenter, the pools lose the finalizer that own mode gave them.
  - { apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, patch] }
  {{- if eq .Values.karpenterApi "own" }}
  - { apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [list, watch, patch] }
  - { apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses/status], verbs: [patch] }
  - { apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [watch, patch] }
  - { apiGroups: [karpenter.sh], resources: [nodepools], verbs: [watch] }
  - { apiGroups: [karpenter.sh], resources: [nodeclaims/status, nodepools/status], verbs: [patch] }
  - { apiGroups: [karpenter.sh], resources: [nodeclaims/finalizers], verbs: [update] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $global }}
  namespace: kube-system
  labels: {{- include "mortise.labels" . | nindent 4 }}
rules:
  - { apiGroups: [''], resources: [configmaps], resourceNames: [mortise], verbs: [create, patch] }
  {{- if eq .Values.karpenterApi "own" }}
  - { apiGroups: [''], resources: [services], resourceNames: [kube-dns], verbs: [get] }
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $global }}
  {{- if eq $kind "Role" }}
  namespace: kube-system
  {{- end }}
  labels: {{- include "mortise.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $global }} }
subjects:
  - { kind: ServiceAccount, name: {{ include "mortise.serviceAccount" $ }}, namespace: {{ $.Release.Namespace }} }
{{- end }}
---
# The pods that try a new node's network are created here, and nowhere else.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-probe
  namespace: {{ include "mortise.probeNamespace" . }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
rules:
  - { apiGroups: [''], resources: [pods], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-probe
  namespace: {{ include "mortise.probeNamespace" . }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-probe }
subjects:
  - { kind: ServiceAccount, name: {{ include "mortise.serviceAccount" . }}, namespace: {{ .Release.Namespace }} }
{{- if not .Values.temporal.address }}
---
# Only the pod that holds this Lease works.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-lease }
subjects:
  - { kind: ServiceAccount, name: {{ include "mortise.serviceAccount" . }}, namespace: {{ .Release.Namespace }} }
{{- end }}
