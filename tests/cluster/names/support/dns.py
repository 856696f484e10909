"""Asking DNS servers, and watching a cluster's CoreDNS."""

import json
import socket
import struct
import time
from ipaddress import ip_address

from harness.wait import eventually

NO_ERROR, NO_SUCH_NAME, REFUSED = 0, 3, 5
A, AAAA = 1, 28
HEADER = struct.Struct("!6H")
RECORD = struct.Struct("!HHIH")


def query(client, server, name, kind=A, transport=socket.SOCK_DGRAM):
    """One attempt. Gives the response's code and its addresses. `server` has a port."""
    labels = b"".join(bytes([len(part)]) + part.encode() for part in [*name.split("."), ""])
    request = HEADER.pack(7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!HH", kind, 1)
    with client.connect(*server, transport, timeout=6) as connection:
        if transport == socket.SOCK_DGRAM:
            connection.send(request)
            response = connection.recv(4096)
        else:
            connection.sendall(struct.pack("!H", len(request)) + request)
            with connection.makefile("rb") as reader:
                response = reader.read(int.from_bytes(reader.read(2)))
    _, flags, _, answers, _, _ = HEADER.unpack_from(response)
    addresses, at = [], len(request)
    for _ in range(answers):
        at += 2 if response[at] >= 0xC0 else len(labels)
        length = RECORD.unpack_from(response, at)[-1]
        at += RECORD.size + length
        addresses.append(str(ip_address(response[at - length : at])))
    return flags & 0xF, addresses


class CoreDns:
    """A cluster's, as its first backend sees it."""

    def __init__(self, cluster):
        self._cluster, self._pod = cluster, cluster.backends[0].client()
        self._server = self._get("service/kube-dns", "{.spec.clusterIP}"), 53

    def _get(self, what, field):
        return self._cluster.kubectl("-n", "kube-system", "get", what, f"-ojsonpath={field}")

    def corefile(self):
        return self._get("configmap/coredns", "{.data.Corefile}")

    def set_corefile(self, text):
        patch = json.dumps({"data": {"Corefile": text}})
        self._cluster.kubectl("-n", "kube-system", "patch", "configmap/coredns", "--patch", patch)

    def has_annotated_pod(self):
        return "kindlb.dev" in self._get("pods", "{.items[*].metadata.annotations}")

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
