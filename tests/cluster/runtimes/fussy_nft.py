"""Node images whose `nft` refuses some scripts, as it does on kernels that the lab lacks."""

from .containers import changed_node_image

LARGEST_SCRIPT = 60_000

# Each of these is shell code that finds nft's script in the file "$script".
WITHOUT_MASQUERADE = r"""
if found=$(grep -n -m1 masquerade "$script"); then
  line=${found#*:}
  before=${line%%masquerade*}
  place="${found%%:*}:$((${#before} + 1))-$((${#before} + 10))"
  echo "$script:$place: Error: Could not process rule: No such file or directory" >&2
  printf '%s\n%*s^^^^^^^^^^\n' "$line" "${#before}" '' >&2
  exit 1
fi
"""
# In a user namespace nft may not enlarge its socket's buffer, which must hold a whole transaction.
IN_A_USER_NAMESPACE = f"""
if [ "$(wc -c <"$script")" -gt {LARGEST_SCRIPT} ]; then
  echo "netlink: Error: Could not process rule: Message too long" >&2
  exit 1
fi
"""

WRAPPER = r"""#!/bin/bash
arguments=("$@") script=$(mktemp)
if [[ " $* " != *" -f "* ]]; then
  echo "$*" >"$script"
elif [[ -f ${!#} ]]; then
  cat "${!#}" >"$script"
else
  cat >"$script"
  arguments[-1]=$script
fi
REFUSAL
# kindlb tells its own changes from those of others by the name of the process.
ln -s nft "/real/${0##*/}" 2>/dev/null
exec "/real/${0##*/}" "${arguments[@]}"
"""
INSTALL = 'nft=$(command -v nft); mkdir /real; mv "$nft" /real; cat >"$nft"; chmod +x "$nft"'


def node_image_with_nft(refusal):
    wrapper = WRAPPER.replace("REFUSAL", refusal)
    return changed_node_image("lab.local/fussy-nft:1", INSTALL, stdin=wrapper)
