"""`kindlb trust`, as the real curl, Chromium and Firefox see it."""

import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.ingress import path, rule
from harness.manifests import tcp
from harness.wait import eventually

from .laptop import HOME, UID

AUTHORITY = "/var/lib/kindlb/authority.pem"


def trusted_by_system(laptop):
    """The bundle, and the names of the links beside it."""
    folder = laptop.root / "etc/ssl/certs"
    return (folder / "ca-certificates.crt").read_text(), sorted(it.name for it in folder.iterdir())


@contextmanager
def server_with_the_authoritys_key(laptop, host):
    """Serves HTTPS under a certificate that openssl has signed. Gives a URL and the paths asked."""
    files = "-keyout", "/tmp/own.key", "-out", "/tmp/own.crt"
    name = "-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}"
    leaf = "-addext", "basicConstraints=CA:false", "-days", "7"
    laptop.sudo("openssl", "req", "-x509", "-CA", AUTHORITY, "-noenc", *files, *name, *leaf)
    with (laptop.root / "etc/hosts").open("a") as hosts:
        hosts.write(f"127.0.0.1 {host}\n")
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", "7")
            self.end_headers()
            self.wfile.write(b"Welcome")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(laptop.root / "tmp/own.crt", laptop.root / "tmp/own.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"https://{host}:{server.server_port}", asked
        finally:
            server.shutdown()


def test_an_ingress_opens_without_a_warning_from_trust_until_untrust(second, laptop):
    (pod,) = second.backends
    service = second.service(tcp(80), type="ClusterIP")
    hosts = "shop.test", "api.test"
    ingress = second.ingress(*(rule(host, path("/", service.name)) for host in hosts))
    laptop.start_firefox_once()
    before = trusted_by_system(laptop)
    laptop.sudo("kindlb", "start", "--names", "--verbosity=3")
    laptop.run("kindlb", "wait", ingress.name)
    eventually(lambda: laptop.run("curl", "--fail", "http://shop.test"))

    assert not laptop.curl_trusts("https://shop.test")
    assert "sudo kindlb trust" in laptop.sudo("kindlb", "doctor", "https://shop.test")

    said = laptop.sudo("kindlb", "trust")
    for store in "the system's", "Chromium's", "Firefox's":
        assert f"added to {store} store" in said
    assert laptop.run("find", HOME, "-not", "-uid", str(UID)) == ""
    assert laptop.sudo("kindlb", "trust").count("already in") == 3
    assert laptop.curl_trusts("https://shop.test")
    assert pod.name in laptop.chromium("https://shop.test")
    assert "kindlb trust" not in laptop.sudo("kindlb", "doctor", "https://shop.test")
    # Both have one key, which Firefox accepts only under two serial numbers.
    for host in hosts:
        laptop.firefox(f"https://{host}/firefox-at-{host}")
        assert f"/firefox-at-{host}" in laptop.sudo("kindlb", "logs")

    assert laptop.sudo("kindlb", "untrust").count("removed from") == 3
    assert trusted_by_system(laptop) == before
    assert "ERR_CERT_AUTHORITY_INVALID" in laptop.chromium("https://shop.test")


def test_even_the_key_opens_no_other_domain_until_it_is_asked_for(laptop):
    laptop.start_firefox_once()
    laptop.sudo("kindlb", "trust")

    def accepting(host):
        with server_with_the_authoritys_key(laptop, host) as (url, asked):
            laptop.curl_trusts(f"{url}/curl")
            page = laptop.chromium(f"{url}/chromium")
            laptop.firefox(f"{url}/firefox")
        assert "Welcome" in page or "ERR_CERT" in page
        return [client for client in ("curl", "chromium", "firefox") if f"/{client}" in asked]

    assert accepting("shop.test") == ["curl", "chromium", "firefox"]
    assert accepting("bank.example") == []

    refused = laptop.attempt("kindlb", "ca", "--domain=bank.example")
    assert refused.returncode == 1
    assert "sudo" in refused.stderr
    laptop.sudo("kindlb", "ca", "--domain=bank.example")
    assert laptop.sudo("kindlb", "trust").count("replaced an earlier one") == 3
    assert accepting("bank.example") == ["curl", "chromium", "firefox"]


def test_a_second_attempt_finishes_what_was_interrupted(laptop):
    before, authority = trusted_by_system(laptop), laptop.sudo("kindlb", "ca")
    file = laptop.root / "usr/local/share/ca-certificates/kindlb.crt"
    file.write_text(authority)
    laptop.sudo("kindlb", "trust")
    assert authority in trusted_by_system(laptop)[0]

    database = "-d", f"sql:{HOME}/.pki/nssdb"
    laptop.run("certutil", *database, "-M", "-n", "kindlb", "-t", ",,")
    laptop.sudo("kindlb", "trust")
    assert "C,," in laptop.run("certutil", *database, "-L")

    file.unlink()
    laptop.sudo("kindlb", "untrust")
    assert trusted_by_system(laptop) == before


def test_without_sudo_or_certutil_it_changes_what_it_can_and_names_the_rest(laptop):
    alone = laptop.attempt("kindlb", "trust")
    assert (alone.returncode, alone.stdout.count("added to")) == (1, 1)
    assert "run it with sudo" in alone.stderr

    (laptop.root / "usr/bin/certutil").unlink()
    command = 'kindlb trust 2>&1; echo "exit $?"'
    said = laptop.sudo("sh", "-c", command)
    for words in "added to the system's store", "libnss3-tools", "exit 1":
        assert words in said
    # Root has taken over the authority that the user's browser trusts.
    assert laptop.sudo("kindlb", "ca") == laptop.run("cat", f"{HOME}/.local/share/kindlb/ca.crt")
