# Everything that Mortise asks of Kubernetes. Bind it to the account that Mortise runs as.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mortise
rules:
  - { apiGroups: [''], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
  - { apiGroups: [''], resources: [nodes], verbs: [get, list, watch, patch] }
  - { apiGroups: [''], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: [''], resources: [pods], verbs: [get, list, watch, delete] }
  - { apiGroups: [''], resources: [pods/eviction, events], verbs: [create] }
  - { apiGroups: [''], resources: [persistentvolumes], verbs: [list, watch] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
  - { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch] }
