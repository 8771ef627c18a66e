{{- $name := printf "%s-metrics" (include "mortise.name" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # An unready Mortise is the one whose metrics are needed.
  publishNotReadyAddresses: true
  selector: {{- include "mortise.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: 8080, targetPort: metrics }
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "mortise.selector" . | nindent 6 }}
  endpoints:
    - { port: metrics, interval: {{ .Values.serviceMonitor.interval }} }
{{- end }}
{{- if .Values.alerts.enabled }}
{{- $ours := printf "namespace=%q" .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "mortise.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labelsWith" (list . .Values.alerts.labels) | nindent 4 }}
spec:
  groups:
    - name: mortise
      rules:
        - alert: MortiseTerminationStuck
          expr: max(mortise_oldest_termination_age_seconds{ {{- $ours -}} }) > {{ int64 .Values.alerts.stuckAfterSeconds }}
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: A node has been terminating for too long. Run "mortise status", then "mortise why NODE".
        - alert: MortiseDenied
          expr: max by (kind) (mortise_terminations_blocked{ {{- $ours }}, kind=~"AwsDenied|KubernetesDenied"}) > 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: A termination lacks a permission. "mortise status" names it.
        - alert: MortiseRolloutHalted
          expr: max(mortise_rollouts{ {{- $ours }}, phase="Halted"}) > 0
          labels: { severity: warning }
          annotations:
            summary: A rollout has stopped at harm. Run "mortise rollout list", then "mortise rollout status NAME".
        - alert: MortisePoolHalted
          expr: max by (nodepool) (mortise_nodepool_halted{ {{- $ours -}} }) > 0
          labels: { severity: warning }
          annotations:
            summary: A NodePool has stopped replacing its nodes at harm. Run "mortise why nodepool/NAME".
        - alert: MortisePolicyHalted
          expr: max by (policy) (mortise_policy_phase{ {{- $ours }}, phase="Halted"}) > 0
          labels: { severity: warning }
          annotations:
            summary: A policy has stopped at a version that halted. Run "mortise why policy/NAME".
        - alert: MortiseNodeTooOld
          expr: max by (policy, stage) (mortise_policy_oldest_node_age_seconds{ {{- $ours -}} }) > on (policy) group_left max by (policy) (mortise_policy_max_node_age_seconds{ {{- $ours -}} })
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: A node is older than its policy's maxNodeAge. Run "mortise why policy/NAME".
        - alert: MortiseLeak
          expr: max by (kind) (mortise_leaks{ {{- $ours -}} }) > 0
          for: 30m
          labels: { severity: warning }
          annotations:
            summary: The sweep keeps failing, or finding resources that it cannot remove. Run "mortise audit".
        - alert: MortiseOperatorDown
          expr: absent(mortise_terminations{ {{- $ours -}} })
          for: 10m
          labels: { severity: critical }
          annotations:
            summary: No operator reports, so deleted Nodes wait and interruptions go unread.
{{- end }}
{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "mortise.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mortise.labelsWith" (list . .Values.dashboard.labels) | nindent 4 }}
data:
  mortise.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
