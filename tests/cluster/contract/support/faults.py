"""Things that go wrong with a node for a while."""

import re
from contextlib import contextmanager

from harness.machine import nft_table

KUBE_PROXY_HEALTH_PORT = 10256


def blocked_port(node, port, verdict="reject with tcp reset"):
    """Acts before kube-proxy's rules, so it works on a NodePort too.

    It stops only SYNs. kube-proxy masquerades to any port, so a pod's reply may go to this one.
    """
    hook = "type filter hook prerouting priority raw"
    rule = f"tcp dport {port} tcp flags syn / syn,ack {verdict}"
    return nft_table(node, f"chain block {{ {hook}; {rule}; }}")


@contextmanager
def unknown_to_kube_proxy(node, address, protocol):
    """The node routes packets for the address onwards. Gives a count of those that it gets."""
    ip = "ip6" if ":" in address else "ip"
    packets = f"{ip} daddr {address} meta l4proto {protocol}"
    # The first translation ends a packet's way through the nat chains, even if it changes nothing.
    chains = f"""
        chain tally {{ type filter hook prerouting priority raw; {packets} counter; }}
        chain skip {{
            type nat hook prerouting priority -150
            {packets} dnat {ip} to {address}
        }}"""

    def arrivals():
        listing = node.run("nft", f"list chain inet {table} tally")
        return int(re.search(r"counter packets (\d+)", listing)[1])

    with nft_table(node, chains) as table:
        yield arrivals


@contextmanager
def tainted(cluster, node, key):
    taints = [{"key": key, "effect": "NoSchedule"}]
    cluster.api.patch("nodes", node.name, {"spec": {"taints": taints}})
    try:
        yield
    finally:
        cluster.api.patch("nodes", node.name, {"spec": {"taints": None}})


@contextmanager
def reporting_address(cluster, node, address):
    """The Node names another IPv4 address. Its kubelet is frozen, or it would put that right."""
    real, status = node.address(), f"{node.name}/status"
    old = cluster.api.get("nodes", node.name)["status"]["addresses"]
    new = [entry | {"address": address} if entry["address"] == real else entry for entry in old]
    node.exec("systemctl", "kill", "--signal=STOP", "kubelet")
    try:
        cluster.api.patch("nodes", status, {"status": {"addresses": new}})
        yield
    finally:
        cluster.api.patch("nodes", status, {"status": {"addresses": old}})
        node.exec("systemctl", "kill", "--signal=CONT", "kubelet")
