# shellcheck shell=bash
# Runs in a node, and forwards some of its ports while no program there listens on them. Its input is
# one line of settings. Its table goes when that input ends, so also when kindlb is killed.
read -r family address target clients ports || exit
table="$family kindlb-$$"
trap 'nft delete table "$table" 2>/dev/null' EXIT

# These chains come after those for a pod's hostPort, and the first translation wins.
forward() {
  local rule=
  [[ -z $1 ]] || rule="$family saddr $clients $family daddr $address tcp dport { $1 } dnat to $target;"
  nft -f - <<EOF
table $table
delete table $table
table $table {
  chain prerouting { type nat hook prerouting priority -90; $rule }
  chain output { type nat hook output priority -90; $rule }
  chain postrouting {
    type nat hook postrouting priority 90
    $family daddr $target ct original $family daddr $address masquerade
  }
}
EOF
}

forwarded=unknown
while listening=$(ss --no-header --listening --tcp --numeric); do
  free=
  for port in $ports; do
    [[ $listening == *":$port "* ]] || free+=${free:+, }$port
  done
  if [[ $free != "$forwarded" ]]; then
    forward "$free" || exit
    forwarded=$free
    echo "forwarded: $free"
  fi
  # Only a timeout has a status above 128.
  read -rt 2 _
  (($? > 128)) || exit 0
done
