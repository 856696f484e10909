# shellcheck shell=bash
# Runs one tool per request. A request is "VERB BYTES", then that much input for the tool.
# The input only ever reaches a tool as a file, never as part of a command.
exec 2>&1
export LC_ALL=C
for tool in nft ip conntrack head nice timeout wc sort uniq grep sed; do
  command -v "$tool" >/dev/null || { echo "the image has no $tool"; exit; }
done
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
# Under this name the monitor tells our changes from those of others.
ln -s "$(command -v nft)" "$work/kindlb-nft"
ip ntable change name ndisc_cache dev eth0 proxy_delay 0 2>/dev/null
echo ready

# Counts the flows whose lines hold any line of the file $1. A TCP connection that has been answered
# and needs no mark is left out, because it is never stale here, where nothing listens.
suspect_flows() {
  list_flows | grep -Ff "$1" | grep -v '^tcp .*ASSURED.* mark=0 ' | count_flows
}

forget() {
  local -a selector
  read -r -a selector
  # With an empty selector conntrack would delete everything.
  [ "${#selector[@]}" -gt 0 ] || return
  # It fails when nothing matches.
  conntrack -D "${selector[@]}" &>/dev/null || true
}

# Addresses that a kindlb was killed while announcing.
return_borrowed() {
  local address
  ip -o address show dev eth0 | grep -oE '[0-9.]+/32|[0-9a-f:]+/128' | while read -r address; do
    ip address delete "$address" dev eth0
  done
}

announce() {
  # Even without duplicate detection a new IPv6 address is tentative until a kernel worker has run.
  for _ in {1..50}; do
    [ -n "$(ip -6 -o address show dev eth0 scope global tentative)" ] || break
  done
  ip link set eth0 address "$(</sys/class/net/eth0/address)"
}

# Prints why a connection to "ADDRESS PORT" fails, if it does so within a second.
try_connection() {
  local address port
  read -r address port
  # shellcheck disable=SC2016
  timeout 1 bash -c ': <>"/dev/tcp/$0/$1"' "$address" "$port" || true
}

while read -r verb bytes; do
  head -c "$bytes" >"$work/input"
  # Half a script, from a kindlb that was killed while sending it, must not be run.
  [ "$(wc -c <"$work/input")" -eq "$bytes" ] || exit
  case $verb in
    nft) "$work/kindlb-nft" -f "$work/input" ;;
    check) "$work/kindlb-nft" -c -f "$work/input" ;;
    table) nft list tables | { ! grep -qx 'table inet kindlb'; } || nft --terse list table inet kindlb ;;
    counters) nft list counters ;;
    namespace) cat /proc/sys/kernel/random/boot_id && stat -Lc %i /proc/self/ns/net ;;
    occupancy) cat /proc/sys/net/netfilter/nf_conntrack_{count,max} ;;
    # Only the output tells a failure from a command that had nothing to do.
    ip4) ip -4 -force -batch "$work/input" || true ;;
    ip6) ip -6 -force -batch "$work/input" || true ;;
    routes4) ip -4 -N -json route show table all ;;
    routes6) ip -6 -N -json route show table all ;;
    announce) announce ;;
    connect) try_connection <"$work/input" ;;
    return) return_borrowed ;;
    flows) suspect_flows "$work/input" ;;
    forget) forget <"$work/input" ;;
    forget-udp) for family in ipv4 ipv6; do conntrack -D -f "$family" -p udp &>/dev/null || true; done ;;
    *) false ;;
  esac
  printf '\n#end %s\n' "$?"
done
