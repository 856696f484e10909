# For the faults that the shared clusters would not survive. IPv4.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes: [{role: control-plane}, {role: worker}]
kubeadmConfigPatches:
  # No test of this cluster needs its DNS or renews a kubelet's certificate.
  - |
    kind: InitConfiguration
    skipPhases: [preflight, kubelet-finalize, addon/coredns]
    patches: {directory: /kind/thrifty}
  # After a restart these would wait for their own old leases to end.
  - |
    kind: ClusterConfiguration
    controllerManager: {extraArgs: {leader-elect: "false"}}
    scheduler: {extraArgs: {leader-elect: "false"}}
