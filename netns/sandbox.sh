# shellcheck shell=bash disable=SC2154
# What netns/podman, netns/rootless and netns/machine share: a second engine inside the lab, with
# network, mount, PID and cgroup namespaces of its own.
#
# A script that sources this sets `name` and defines these functions, and then calls `main "$@"`:
#   usage
#   configure ARGUMENT...  writes the engine's files into $state, before the namespaces exist
#   boot                   starts the engine in the background, inside them

here=$(dirname "$(readlink -f "$0")")
[[ -e /run/kindlb-lab ]] || exec "$here/lab" run "$0" "$@"
state=$KINDLB_LAB_STATE/$name
unset DOCKER_HOST DOCKER_CONFIG

fail() {
  printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2
  exit 1
}

# Sets variables, given as NAME=VALUE, for the engine and for the commands of `run`.
set_variables() { printf 'export %q\n' "$@" >>"$state/env"; }

# configure_podman CONMON RUNTIME HELPER_FOLDER...: its input has further lines for [containers].
configure_podman() {
  local files processes folder=$state/etc/containers
  files=$(ulimit -Hn)
  processes=$(ulimit -Hu | sed s/unlimited/-1/)
  mkdir -p "$folder"
  echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$folder/policy.json"
  cat >"$folder/containers.conf" <<CONF
[engine]
cgroup_manager = "cgroupfs"
conmon_path = ["$1"]
events_logger = "file"
helper_binaries_dir = [$(printf '"%s",' "${@:3}")]
runtime = "$2"
[network]
network_backend = "netavark"
[containers]
log_driver = "k8s-file"
# Podman's own defaults may be more than the machine grants.
default_ulimits = ["nofile=$files:$files", "nproc=$processes:$processes"]
$(cat)
CONF
  set_variables KIND_EXPERIMENTAL_PROVIDER=podman
}

configure_podman5() {
  local prefix
  prefix=$("$here/build" podman5)/env
  configure_podman "$prefix"/{bin/conmon,bin/runc,lib/podman,libexec/podman,bin} \
    <<<"seccomp_profile = \"$prefix/share/containers/seccomp.json\""
  # conda-forge's build reads only the configuration in its own prefix, unless one is named.
  set_variables CONTAINERS_CONF=/etc/containers/containers.conf NETAVARK_FW=nftables \
    PODMAN_IGNORE_CGROUPSV1_WARNING=1
  PATH=$prefix/bin:$PATH
}

# Makes the Debian packages of a recipe appear installed, with their libraries and set-user-ID bits.
overlay_usr() { mount -t overlay -o "lowerdir=$("$here/build" "$1")/usr:/usr" "$name" /usr; }

use_resolver() {
  echo "nameserver $1" | install -m644 /dev/stdin /etc/resolv.conf
}

# Gives this network namespace a default route, as a desktop has. Nobody else is on that LAN.
join_empty_lan() {
  ip link add en0 type veth peer lan
  ip address add 192.168.50.2/24 dev en0
  ip link set en0 up
  ip link set lan up
  ip route add default via 192.168.50.1
  ip neighbour add 192.168.50.1 lladdr 02:00:00:00:00:01 dev en0
}

hierarchies() { findmnt --noheadings --list --types cgroup,cgroup2 --output TARGET | sort -u; }

make_cgroup() {
  local file
  mkdir -p "$1"
  # Under cgroup v1 a new cpuset is empty, and takes no process.
  for file in cpuset.cpus cpuset.mems; do
    [[ ! -e $1/tasks || ! -e $1/$file ]] || cat "$1/../$file" >"$1/$file"
  done
}

# Engines have fixed paths for their files and cgroups. Here all of them lead to the lab's.
confine() {
  local hierarchy cgroup
  mount -t overlay -o "lowerdir=/etc,upperdir=$state/etc,workdir=$state/etc.work" "$name" /etc
  use_resolver 127.0.0.1
  mkdir -p "$state/var/${KINDLB_LAB_STATE#/var/lib/}"
  mount --bind "$KINDLB_LAB_STATE" "$state/var/${KINDLB_LAB_STATE#/var/lib/}"
  mount --rbind "$state/var" /var/lib
  mount --bind "$state/run" /run
  mount -t tmpfs -o nosuid,nodev "$name" /dev/shm
  for hierarchy in $(hierarchies); do
    cgroup=$hierarchy/kindlb-lab-$KINDLB_LAB
    make_cgroup "$cgroup"
    make_cgroup "$cgroup/$name"
    echo $$ >"$cgroup/$name/cgroup.procs"
    mount --bind "$cgroup/$name" "$hierarchy"
  done
  touch /run/kindlb-lab
  ip link set lo up
}

serve() {
  exec {lock}>"$state.lock"
  flock --nonblock "$lock" || fail "netns/$name is served already" "use that one, or end it first"
  rm -rf --one-file-system "$state"
  trap 'rm -rf --one-file-system "$state"' EXIT
  mkdir -p "$state"/{etc,etc.work,var,run}
  # kind mounts it into each node. Only a rootful Docker would make it, on a machine that has none.
  mkdir -p /lib/modules
  configure "$@"
  set_variables "PATH=$PATH"
  # It has a first process of its own, with which every container ends.
  unshare --net --pid --fork --kill-child --mount-proc "$0" init &
  keeper=$!
  echo "$keeper" >"$state/keeper.pid"
  trap 'pkill -KILL --parent "$keeper"' INT TERM HUP
  wait "$keeper" || wait
}

init() {
  confine
  # So that runc takes our cgroup for the root, as the mounts now do.
  exec unshare --cgroup "$0" service
}

service() {
  local hierarchy
  # Under cgroup v2 a cgroup that holds processes cannot hand controllers down.
  for hierarchy in $(hierarchies); do
    make_cgroup "$hierarchy/service"
    echo $$ >"$hierarchy/service/cgroup.procs"
  done
  # shellcheck source=/dev/null
  source "$state/env"
  boot
  wait
}

run() {
  local keeper
  [[ -e $state/keeper.pid ]] || fail "netns/$name is not served" "run \"netns/$name serve\""
  keeper=$(<"$state/keeper.pid")
  # shellcheck source=/dev/null
  source "$state/env"
  exec nsenter --target "$keeper" --net --mount --pid="/proc/$keeper/ns/pid_for_children" \
    env --chdir="$PWD" "$@"
}

misused() { usage >&2 && exit 2; }

main() {
  case ${1:-}:$# in
    serve:*) serve "${@:2}" ;;
    init:1 | service:1) (($$ == 1)) && "$1" ;;
    run:1) misused ;;
    run:*) run "${@:2}" ;;
    *) misused ;;
  esac
}
