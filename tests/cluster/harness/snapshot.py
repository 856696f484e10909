"""All that kindlb may change in the host's network, in a form to compare."""

import difflib
import re
from pathlib import Path

from .commands import run, run_json
from .wait import eventually

SYSCTLS = ["ipv[46]/conf/*/*", "ipv[46]/neigh/*/*", "ipv4/ip_forward", "bridge/*"]
UNUSED_IPTABLES_CHAIN = re.compile(r"chain [A-Z]+ \{\s+type .* policy accept;\s+\}")


def take():
    """Lines of text, each starting with the name of its part."""
    parts = {
        "nft": _rules(),
        "route": _ip("route", "show", "table", "all"),
        "rule": _ip("rule"),
        "address": _ip("-oneline", "address"),
        "proxy": _ip("neighbour", "show", "proxy"),
        "link": _links(),
        "sysctl": _sysctls(),
    }
    found = [f"{part}: {line.strip()}" for part, lines in parts.items() for line in lines]
    # A removed container's link lingers, off its bridge, until the kernel has freed its namespace.
    loose = re.findall(r"^link: (veth\w+) .* hairpin None$", "\n".join(found), re.MULTILINE)
    return [line for line in found if not any(name in line for name in loose)]


def mentions(address):
    """The lines that hold this address."""
    return [line for line in take() if address in line.replace(",", " ").replace("/", " ").split()]


def assert_same(before):
    __tracebackhide__ = True
    changes = list(difflib.unified_diff(before, take(), "before", "now", lineterm="", n=0))
    assert not changes, "the host's network differs:\n" + "\n".join(changes)


def wait_until_same(before):
    __tracebackhide__ = True
    eventually(lambda: assert_same(before))


def _rules():
    # Putting Docker's rules back after a flush also creates the built-in chains that it never used.
    listed = UNUSED_IPTABLES_CHAIN.sub("", run("nft", "--stateless", "list", "ruleset"))
    # Docker puts its rules in another order when it restarts.
    return sorted(line for line in listed.splitlines() if line.strip())


def _ip(*arguments):
    lines = (run("ip", "-4", *arguments) + run("ip", "-6", *arguments)).splitlines()
    # The kernel adds link-local and multicast entries by itself, seconds after a link comes up.
    return sorted(line for line in lines if "fe80::" not in line and "ff00::/8" not in line)


def _links():
    return [
        f"{link['ifname']} mtu {link['mtu']} alias {link.get('ifalias', '')!r} "
        f"promiscuity {link['promiscuity']} "
        f"hairpin {link.get('linkinfo', {}).get('info_slave_data', {}).get('hairpin')}"
        for link in run_json("ip", "-json", "-details", "link")
    ]


def _sysctls():
    files = sorted(file for pattern in SYSCTLS for file in Path("/proc/sys/net").glob(pattern))
    # stable_secret cannot be read until it is set.
    return [f"{file} {file.read_text()}" for file in files if file.name != "stable_secret"]
