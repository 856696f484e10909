# shellcheck shell=bash
# What the checks that run in a lab ask of an installed kindlb. They need a cluster, and a
# Deployment "web" in it.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../common.sh"
[[ -e /run/kindlb-lab ]] || fail "this check runs only in a lab" "run scripts/check-install"

web_address() { kubectl get service web -o 'jsonpath={.status.loadBalancer.ingress[0].ip}'; }

expect_answer() {
  kubectl wait --for=condition=kindlb.dev/Reachable service/web --timeout=120s
  curl -fsS --max-time 20 "http://$(web_address)/"
}

serve_web() {
  kubectl expose deployment web --type=LoadBalancer --port=80 --target-port=8080
  expect_answer
}

expect_clean_stop() {
  [[ -z $(web_address) ]] || fail "the Service still has an address" "see kindlb's log"
  [[ $(nft list tables) != *kindlb* ]] || fail "kindlb's table is still there" "see kindlb's log"
  [[ -z $(docker ps --quiet --filter label=kindlb.dev/network) ]] ||
    fail "kindlb's containers still run" "see kindlb's log"
  # This hangs if a finalizer is left.
  kubectl delete service web --timeout=60s
}

# main_job COMMAND...: what a CI job does, with COMMAND as kindlb.
main_job() {
  "$@" start
  serve_web
  "$@" status
  "$@" stop
  expect_clean_stop
}

# serve_releases FOLDER URL: serves the folder until the check ends.
serve_releases() {
  python3 -m http.server --bind 127.0.0.1 --directory "$1" "${2##*:}" &>/dev/null &
  server=$!
  trap 'kill "$server"' EXIT
  curl -fs --retry 5 --retry-connrefused --output /dev/null "$2"
}

# load_system NAME: gives the engine lab.local/NAME:1, a system with neither libnftnl nor Rust.
load_system() { docker load --quiet --input "$(netns/build bare-systems)/$1.tar"; }
