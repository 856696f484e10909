"""Self-signed certificates, made as a user would make them."""

import base64
import ssl

from harness.clients import HttpSession, host
from harness.commands import run
from harness.manifests import unique


class Certificate:
    def __init__(self, folder, hostname):
        self.hostname = hostname
        stem = folder / unique("certificate")
        self._files = certificate, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
        kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        names = ["-subj", f"/CN={stem.name}", "-addext", f"subjectAltName=DNS:{hostname}"]
        run("openssl", "req", *kind, *names, "-out", certificate, "-keyout", key)
        self.text, self.key = certificate.read_text(), key.read_text()

    def secret(self):
        """The fields of a Secret."""
        data = {"tls.crt": self.text, "tls.key": self.key}
        return {"type": "kubernetes.io/tls", "stringData": data}

    def session(self, address, port=443):
        """Fails unless the server shows this very certificate."""
        stream = host.connect(address, port)
        return HttpSession(self.client_context().wrap_socket(stream, server_hostname=self.hostname))

    def client_context(self):
        """It trusts this certificate and no other."""
        return ssl.create_default_context(cadata=self.text)

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files)
        return context

    def pieces_of_the_key(self):
        """As PEM, as a Secret has it, and as Rust prints the bytes of either or of the number."""
        # The first line of a P-256 key is mostly the same in all, and the number starts at byte 36.
        lines = self.key.splitlines()[1:-1]
        number = base64.b64decode("".join(lines))[36:68]
        forms = [lines[1][:24], base64.b64encode(self.key.encode()).decode()[124:156]]
        raw = [*(form.encode() for form in forms), number]
        return forms + [str(list(data))[1:-1] for data in raw] + [data.hex() for data in raw]
