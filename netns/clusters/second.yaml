# A neighbour of "main" on the same network, with the same pod and Service ranges.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking: {ipFamily: dual, kubeProxyMode: nftables}
# On a busy machine a lost lease would restart these, and one control plane needs no election.
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager: {extraArgs: {leader-elect: "false"}}
    scheduler: {extraArgs: {leader-elect: "false"}}
  - |
    kind: InitConfiguration
    patches: {directory: /kind/thrifty}
