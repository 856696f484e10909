# For Kubernetes' own tests. They need two workers, and one of them expects an IPv4 Service's health
# check to answer at every address of a node, so the cluster is not dual-stack.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes: [{role: control-plane}, {role: worker}, {role: worker}]
# On a busy machine a lost lease would restart these, and one control plane needs no election.
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager: {extraArgs: {leader-elect: "false"}}
    scheduler: {extraArgs: {leader-elect: "false"}}
  - |
    kind: InitConfiguration
    patches: {directory: /kind/thrifty}
