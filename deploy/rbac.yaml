# Everything that Mortise asks of Kubernetes, but for probe-rbac.yaml. Bind it to the account that Mortise runs as.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mortise
rules:
  - { apiGroups: [''], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
  - { apiGroups: [''], resources: [nodes], verbs: [get, list, watch, patch] }
  - { apiGroups: [''], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: [''], resources: [pods], verbs: [get, list, watch, patch, delete] }
  - { apiGroups: [''], resources: [pods/eviction, events], verbs: [create] }
  - { apiGroups: [''], resources: [persistentvolumes, services], verbs: [list, watch] }
  - { apiGroups: [apps], resources: [deployments], verbs: [list, watch] }
  - { apiGroups: [apps], resources: [statefulsets, daemonsets, replicasets], verbs: [list, watch] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
  - { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch] }
  - { apiGroups: [''], resources: [configmaps], resourceNames: [mortise], verbs: [create, patch] }
  # A retirement ends by deleting the Node, and the NodeClaim of one that is Karpenter's.
  - { apiGroups: [''], resources: [nodes], verbs: [delete] }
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
  # The rest is for --karpenter-api=own.
  - { apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [get, list, watch, patch] }
  - { apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses/status], verbs: [patch] }
  - { apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, create, patch] }
  - { apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, watch, patch] }
  - { apiGroups: [karpenter.sh], resources: [nodeclaims/status, nodepools/status], verbs: [patch] }
  # For owner references, where the API server enforces permissions on them.
  - { apiGroups: [karpenter.sh], resources: [nodeclaims/finalizers, nodepools/finalizers], verbs: [update] }
  - { apiGroups: [''], resources: [services], resourceNames: [kube-dns], verbs: [get] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch] }
