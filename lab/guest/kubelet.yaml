apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDNS: [10.100.0.10]
clusterDomain: cluster.local
cgroupDriver: cgroupfs
# The API server has no client certificate to show, and `kubectl logs` should work.
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
# A guest is small, and none of its images could be pulled again.
evictionHard: { memory.available: 20Mi }
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
