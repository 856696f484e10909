# The cluster that most tests share.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking: {ipFamily: dual, kubeProxyMode: iptables}
nodes: [{role: control-plane}, {role: worker}, {role: worker}]
kubeadmConfigPatches:
  # Most tests would spend most of their time in the usual second, which the cluster "second" keeps.
  - |
    kind: KubeProxyConfiguration
    iptables: {minSyncPeriod: 250ms}
  # On a busy machine a lost lease would restart these, and one control plane needs no election.
  - |
    kind: ClusterConfiguration
    controllerManager: {extraArgs: {leader-elect: "false"}}
    scheduler: {extraArgs: {leader-elect: "false"}}
  - |
    kind: InitConfiguration
    patches: {directory: /kind/thrifty}
