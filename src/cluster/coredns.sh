# shellcheck shell=bash
# Runs in a node. Its input is the SHA-256 of a new Corefile. Each CoreDNS there gets the signal to
# reload as soon as the kubelet has given it that file. By itself it would take up to 45 s to look.
read -r digest || exit
(
  reloaded=' '
  for _ in {1..100}; do
    is_waiting=
    while IFS=/ read -r _ _ pid _; do
      [[ $reloaded != *" $pid "* ]] || continue
      if [[ $(sha256sum "/proc/$pid/root/etc/coredns/Corefile") == "$digest"* ]]; then
        kill -USR1 "$pid"
        reloaded+="$pid "
      else
        is_waiting=yes
      fi
    done < <(grep -slx coredns /proc/[0-9]*/comm)
    [[ $is_waiting ]] || break
    sleep 0.1
  done
) </dev/null &>/dev/null &
echo started
