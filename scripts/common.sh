# shellcheck shell=bash
# Shared by the scripts: moves to the top of the checkout, and defines how they speak.

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit
PATH=$PATH:/usr/sbin:/sbin

step() { printf '\n==> [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"; }

fail() {
  printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2
  exit 1
}

# conda-forge's Kubernetes, of which the node image is made, is used for x86-64 only.
lab_runs_here() { [[ $(uname -m) == x86_64 ]]; }

throwaway_labs=()

remove_throwaway_labs() {
  local lab status=0
  for lab in "${throwaway_labs[@]}"; do KINDLB_LAB=$lab netns/lab down || status=1; done
  return "$status"
}

# throwaway_lab PURPOSE [--no-images]: starts a lab that goes when the script ends. Its name depends
# on the checkout alone, so the next run clears away one that was killed.
throwaway_lab() {
  KINDLB_LAB=$1-$(sha256sum <<<"$PWD" | cut -c-6)
  export KINDLB_LAB
  throwaway_labs+=("$KINDLB_LAB")
  trap remove_throwaway_labs EXIT
  trap 'exit 130' INT TERM HUP
  netns/lab down
  netns/lab up "${@:2}"
}

build_kindlb() {
  # With the examples it has the tests' features, so the two share their compiled dependencies.
  cargo build --locked --bins --examples
  KINDLB_BIN=$(readlink -f "${CARGO_TARGET_DIR:-target}/debug/kindlb")
  export KINDLB_BIN
}

build_releases() {
  scripts/build-releases
  KINDLB_RELEASES=$(readlink -f "${CARGO_TARGET_DIR:-target}/releases")
  export KINDLB_RELEASES
}
