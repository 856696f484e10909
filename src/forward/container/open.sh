# shellcheck shell=bash
# Counts the established TCP connections and all other flows.
export LC_ALL=C
list_flows | grep -E '^(udp|sctp|tcp .*ESTABLISHED)' | count_flows
echo end
