"""Requests for any URL, sent to one address as if DNS had given that."""

import json
import ssl
import tempfile
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from urllib.parse import urlsplit

from harness.clients import TIMEOUT, Client, host
from harness.wait import eventually

PORTS = {"http": 80, "https": 443}
GRPC_METHOD = "/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo"
# Not compressed, and of length 0.
EMPTY_GRPC_MESSAGE = "\0" * 5


@dataclass(frozen=True)
class Reply:
    status: int
    version: int
    headers: HTTPMessage
    body: str

    @property
    def seen(self):
        """What an echo pod says of the request. Fails with the proxy's words if none answered."""
        assert self.status == 200, f"{self.status} {self.body}"
        return json.loads(self.body)

    @property
    def pod(self):
        return self.seen["pod"]

    @property
    def redirect(self):
        return self.status, self.headers["Location"]

    def sent(self, header):
        """The value of a header as the pod got it, or None."""
        found = {name.lower(): values for name, values in self.seen["headers"].items()}
        return ", ".join(found[header.lower()]) if header.lower() in found else None


@dataclass(frozen=True)
class Browser:
    """Each request has a connection of its own. TLS is verified only if `trust` is given."""

    address: str
    client: Client = host
    # Instead of the scheme's.
    port: int | None = None

    def connect(self, url, trust=None):
        parts = urlsplit(url)
        stream = self.client.connect(self.address, self.port or PORTS[parts.scheme])
        if parts.scheme == "http":
            return stream
        context = trust.client_context() if trust else _trusting_all()
        return context.wrap_socket(stream, server_hostname=parts.hostname)

    def request(self, method, url, headers=None, body=None, trust=None):
        parts = urlsplit(url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        with closing(HTTPConnection(self.address, PORTS[parts.scheme])) as connection:
            connection.sock = self.connect(url, trust)
            connection.request(method, target, body, {"Host": parts.netloc} | (headers or {}))
            reply = connection.getresponse()
            return Reply(reply.status, reply.version, reply.headers, reply.read().decode())

    def get(self, url, headers=None, trust=None):
        return self.request("GET", url, headers, trust=trust)

    def wait_for_status(self, status, url, **options):
        """After a change, which nothing in an Ingress's status acknowledges."""

        def check():
            reply = self.get(url, **options)
            assert reply.status == status, f"{reply.status} {reply.body}"
            return reply

        return eventually(check)

    def certificate(self, hostname):
        """The one that the server shows, as PEM."""
        with self.connect(f"https://{hostname}") as stream:
            return ssl.DER_cert_to_PEM_cert(stream.getpeercert(binary_form=True))

    def http2(self, url, *flags, stdin=""):
        """The lines of the head and the trailers, and the body. Python has no HTTP/2."""
        curl = ["curl", "--silent", "--show-error", "--insecure", "--max-time", TIMEOUT]
        version = "--http2" if url.startswith("https:") else "--http2-prior-knowledge"
        with tempfile.NamedTemporaryFile() as body:
            outputs = ["--dump-header", "-", "--output", body.name]
            where = ["--connect-to", f"::{self.address}:", url]
            head = self.client.run(*curl, version, *outputs, *flags, *where, stdin=stdin)
            return [line.strip() for line in head.splitlines()], Path(body.name).read_bytes()

    def grpc(self, origin):
        """Calls the echo pod's method, and returns its message."""
        headers = ["--header", "content-type: application/grpc", "--header", "te: trailers"]
        lines, message = self.http2(
            origin + GRPC_METHOD, *headers, "--data-binary", "@-", stdin=EMPTY_GRPC_MESSAGE
        )
        assert "grpc-status: 0" in lines, lines
        return message


def _trusting_all():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
