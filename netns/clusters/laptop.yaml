# The cluster on a rootless engine or a Podman machine.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking: {ipFamily: dual}
nodes:
  - role: control-plane
    # Rootless Docker copies no file out of a node that has a read-only mount of a nosuid file system.
    extraMounts: [{hostPath: /dev/shm, containerPath: /mnt/shm, readOnly: true}]
    extraPortMappings: [{containerPort: 80, hostPort: 18080}]
kubeadmConfigPatches:
  # On a busy machine a lost lease would restart these, and one control plane needs no election.
  - |
    kind: ClusterConfiguration
    controllerManager: {extraArgs: {leader-elect: "false"}}
    scheduler: {extraArgs: {leader-elect: "false"}}
  - |
    kind: InitConfiguration
    patches: {directory: /kind/thrifty}
