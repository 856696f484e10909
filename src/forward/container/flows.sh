# shellcheck shell=bash
# Reads the conntrack table. This goes before the scripts that use it.

list_flows() {
  conntrack -L -f ipv4
  conntrack -L -f ipv6
} 2>/dev/null

# Turns a listing into lines of "COUNT PROTOCOL ADDRESS PORT SERVER PORT MARK", which are far fewer.
# Some kernels leave out a mark of 0.
count_flows() {
  local front='dst=([^ ]+) sport=[0-9]+ dport=([0-9]+)'
  local server='src=([^ ]+) dst=[^ ]+ sport=([0-9]+)'
  sed -nE -e '/ mark=/! s/$/ mark=0/' \
    -e "s/^([a-z]+)[^=]*src=[^ ]+ $front .*$server .*mark=([0-9]+).*/\1 \2 \3 \4 \5 \6/p" | sort | uniq -c
}
