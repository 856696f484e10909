"""Stands between kindlb and an API server, to expire its watches or to slow its requests.

A real server expires only the watches of a client that is minutes behind.
"""

import json
import socket
import ssl
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from harness.clients import host
from harness.daemon import MARKED_ROOT
from harness.machine import nft_table

STATUS = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 410}
EXPIRED = {"type": "ERROR", "object": STATUS | {"reason": "Expired", "message": "too old"}}


class WatchProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api_port = cluster.api.port
        self.is_withholding = False
        self.watches = []
        # The seconds that a request waits, for each resource such as "secrets".
        self.delays = {}
        self.as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _load_identity(self.as_server, cluster, "/etc/kubernetes/pki/apiserver")
        self.as_client = cluster.api.tls

    @contextmanager
    def expiring(self):
        """What changes meanwhile is never told to the watches, which then expire."""
        self.is_withholding = True
        yield
        watches, self.watches, self.is_withholding = self.watches, [], False
        assert watches, "kindlb does not watch through the proxy"
        for watch in watches:
            watch.is_expired = True


class _Handler(BaseRequestHandler):
    """Relays one HTTP/1.1 connection, on one thread because a TLS socket cannot be shared."""

    is_watch = is_expired = False

    def handle(self):
        with (
            suppress(OSError),
            self.server.as_server.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.api_port)) as plain,
            self.server.as_client.wrap_socket(plain, server_hostname="kubernetes") as server,
        ):
            while not self.is_expired:
                if request := _receive(client):
                    line = request.partition(b"\r\n")[0]
                    for resource, seconds in self.server.delays.items():
                        if f"/{resource}".encode() in line:
                            time.sleep(seconds)
                    if b"watch=true" in line:
                        self.is_watch = True
                        self.server.watches.append(self)
                    server.sendall(request)
                reply = _receive(server)
                if not (self.is_expired or (self.is_watch and self.server.is_withholding)):
                    client.sendall(reply)
            event = json.dumps(EXPIRED).encode() + b"\n"
            client.sendall(b"%x\r\n%s\r\n0\r\n\r\n" % (len(event), event))


def _receive(stream):
    """All that comes without a pause, so that no event is cut in two."""
    data = b""
    stream.settimeout(0.01)
    with suppress(TimeoutError):
        while True:
            part = stream.recv(65536)
            if not part:
                raise ConnectionResetError
            data += part
    stream.settimeout(None)
    return data


def _load_identity(context, cluster, stem):
    with tempfile.NamedTemporaryFile("w") as identity:
        identity.write(cluster.control_plane.exec("cat", f"{stem}.crt", f"{stem}.key"))
        identity.flush()
        context.load_cert_chain(identity.name)


@contextmanager
def intercepting(cluster):
    """A kindlb that runs as MARKED_ROOT reaches the cluster only through the proxy."""
    node, marked = cluster.control_plane, f"meta skgid {MARKED_ROOT.gid}"
    with WatchProxy(cluster) as proxy:
        chain = f"""chain intercept {{
            type nat hook output priority -120
            {marked} tcp dport {cluster.api.port} redirect to {proxy.server_address[1]}
            {marked} ip daddr {node.address()} tcp dport 6443 drop
            {marked} ip6 daddr {node.address("IPv6")} tcp dport 6443 drop
        }}"""
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            with nft_table(host, chain):
                yield proxy
        finally:
            proxy.shutdown()
