# shellcheck shell=bash
# Reads "ID CHECK ADDRESS PORT" and prints "ID started", then "ID OUTCOME", many at a time.
export LC_ALL=C
probe() {
  local status
  { exec 3<>"/dev/tcp/$2/$3"; } 2>&1 || return
  [ "$1" = connect ] && echo up && return
  printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3
  read -r -t 2 _ status _ <&3 && [ "$status" = 200 ] && echo up
}
serve() {
  while read -r id check address port; do
    echo "$id started"
    case $(probe "$check" "$address" "$port") in
      up) echo "$id up" ;;
      *refused*) echo "$id refused" ;;
      *) echo "$id down" ;;
    esac &
  done
}
# Many probes must not keep the container's share of the processor from the tools that change its rules.
export -f probe serve
exec nice bash -c serve
