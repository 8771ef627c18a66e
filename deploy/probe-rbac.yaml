# The pods that try a new node's network. Put this in the namespace of --probe-namespace, and bind it there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mortise-probe
  namespace: default
rules:
  - { apiGroups: [''], resources: [pods], verbs: [create] }
