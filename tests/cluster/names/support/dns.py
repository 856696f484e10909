"""Asking DNS servers, and watching a cluster's CoreDNS."""

import json
import re
import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from ipaddress import ip_address

from harness import machine
from harness.clients import host
from harness.wait import eventually, wait_for

NO_ERROR, NO_SUCH_NAME, REFUSED = 0, 3, 5
A, AAAA = 1, 28
HEADER = struct.Struct("!6H")
RECORD = struct.Struct("!HHIH")


def query(client, server, name, kind=A, transport=socket.SOCK_DGRAM):
    """One attempt. Gives the response's code and its addresses. `server` has a port."""
    labels = b"".join(bytes([len(part)]) + part.encode() for part in [*name.split("."), ""])
    request = HEADER.pack(7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!HH", kind, 1)
    response = _exchange(client, server, request, transport)
    _, flags, _, answers, _, _ = HEADER.unpack_from(response)
    addresses, at = [], len(request)
    for _ in range(answers):
        at += 2 if response[at] >= 0xC0 else len(labels)
        length = RECORD.unpack_from(response, at)[-1]
        at += RECORD.size + length
        addresses.append(str(ip_address(response[at - length : at])))
    return flags & 0xF, addresses


def _exchange(client, server, request, transport):
    with client.connect(*server, transport, timeout=6) as connection:
        if transport == socket.SOCK_DGRAM:
            connection.send(request)
            return connection.recv(4096)
        connection.sendall(struct.pack("!H", len(request)) + request)
        with connection.makefile("rb") as reader:
            return reader.read(int.from_bytes(reader.read(2)))


class CoreDns:
    """A cluster's, as a pod sees it. By default that is its first backend."""

    def __init__(self, cluster, pod=None):
        self._cluster, self._pod = cluster, (pod or cluster.backends[0]).client()
        self._server = self._get("service/kube-dns", "{.spec.clusterIP}"), 53

    def _get(self, what, field):
        return self._cluster.kubectl("-n", "kube-system", "get", what, f"-ojsonpath={field}")

    def corefile(self):
        return self._get("configmap/coredns", "{.data.Corefile}")

    def set_corefile(self, text):
        patch = json.dumps({"data": {"Corefile": text}})
        self._cluster.kubectl("-n", "kube-system", "patch", "configmap/coredns", "--patch", patch)

    def has_annotation(self):
        return "kindlb.dev" in self._get("deployment/coredns", "{.spec.template.metadata}")

    def wait_for_rollout(self):
        """Until no earlier pod is left to answer."""
        self._cluster.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns")

    @contextmanager
    def checking_over_tcp(self):
        """After a name that kindlb does not have, CoreDNS checks kindlb's health.

        From 1.9 on it does so over TCP, like its queries. The lab's is older, uses UDP, and would
        never ask again. So this carries its checks over TCP, under the host forwarder.
        """
        kindlb = wait_for(lambda: re.search(r"forward \. (\S+):53 ", self.corefile()), "the block")[
            1
        ]

        def relay(datagram, sender, _server):
            request, listener = datagram
            with suppress(OSError):
                listener.sendto(_exchange(host, (kindlb, 53), request, socket.SOCK_STREAM), sender)

        with socketserver.UDPServer((self._cluster.network.gateway(), 0), relay) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            rule = "ip daddr {} udp dport 53 dnat ip to {}:{}".format(
                kindlb, *server.server_address
            )
            chain = f"chain checks {{\ntype nat hook prerouting priority -150\n{rule}\n}}"
            try:
                with machine.nft_table(host, chain):
                    yield
            finally:
                server.shutdown()

    def lookup(self, name, kind=A):
        return query(self._pod, self._server, name, kind)[1]

    def wait_for(self, name, *addresses, kind=A):
        """Waits until each of its pods, in all likelihood, gives these addresses."""

        def check():
            for _ in range(12):
                assert self.lookup(name, kind) == list(addresses), name

        eventually(check)

    def longest_lookup(self, name, *addresses):
        """In seconds, of several that must each give these addresses."""
        times = []
        for _ in range(12):
            start = time.monotonic()
            assert self.lookup(name) == list(addresses), name
            times.append(time.monotonic() - start)
        return max(times)
