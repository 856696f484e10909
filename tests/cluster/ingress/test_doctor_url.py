"""`doctor URL` goes a client's way: the name, the certificate, the request and its redirects."""

import socket

import pytest

from cli.support import doctor
from harness.ingress import path, rule
from harness.manifests import tcp
from harness.observe import HOST_PORTS
from harness.wait import eventually
from names.support.hosts import private_hosts

from .support.echo import ONE
from .support.objects import nginx, tls

pytestmark = pytest.mark.usefixtures("echo", "daemon")

CLOSED_PORT = 8099


@pytest.fixture
def hosts():
    with private_hosts() as hosts:
        yield hosts


@pytest.fixture
def shell(shell, hosts):
    return shell.at(wrapper=hosts.wrapper)


@pytest.fixture
def bystander():
    """The port of a server that is not kindlb's, and that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def resolve(hosts, address, *names):
    hosts.path.write_text(f"{address} {' '.join(names)}\n")


def test_a_name_that_does_not_lead_to_kindlb_fails_with_its_flags(second, shell, hosts, bystander):
    ingress = second.ingress(
        rule("shop.test", path("/", ONE)), rule("shop.example", path("/", ONE))
    )
    address = ingress.address()
    eventually(lambda: doctor.passes(shell, "shop.test"))

    checks = doctor.by_hop(shell, "http://shop.test")
    assert (checks["name"].status, checks["request"].status) == ("failed", "ok")
    assert "does not resolve" in checks["name"].detail
    assert "`sudo kindlb restart --names`" in checks["name"].help
    assert "--domain shop.example" in doctor.blames("name", shell, "http://shop.example").help
    assert "did you mean shop.test?" in doctor.blames("name", shell, "http://shpo.test").detail

    resolve(hosts, "127.0.0.1", "shop.test")
    elsewhere = doctor.blames("name", shell, f"http://shop.test:{bystander}")
    assert "127.0.0.1" in elsewhere.detail and address in elsewhere.detail
    doctor.blames("address", shell, f"http://127.0.0.1:{bystander}")

    resolve(hosts, address, "shop.test")
    hops = doctor.passes(shell, "HTTP://Shop.Test/cart?a=b#top")
    assert hops[hops.index("name") :] == ["name", "ingress", "route", "rules", "address", "request"]


def test_certificates_are_told_apart(second, shell, hosts, certify, tmp_path):
    own, other = certify("own.test"), certify("other.test")
    names = "own.test", "wrong.test", "bare.test"
    entries = [tls(second, own), tls(second, other) | {"hosts": ["wrong.test"]}]
    ingress = second.ingress(*(rule(name, path("/", ONE)) for name in names), tls=entries)
    resolve(hosts, ingress.address(), *names)
    (tmp_path / "trusted.crt").write_text(own.text)
    trusting = {"SSL_CERT_FILE": str(tmp_path / "trusted.crt")}

    doctor.comes_to_pass("certificate", shell, "https://own.test", env=trusting)
    assert "self-signed" in doctor.blames("certificate", shell, "https://own.test").detail
    wrong = doctor.blames("certificate", shell, "https://wrong.test")
    assert "another host: other.test" in wrong.detail
    default = doctor.by_hop(shell, "https://bare.test")["certificate"]
    assert (default.status, default.warning) == ("ok", True)


def test_a_redirect_is_followed_only_within_kindlb(second, shell, hosts, bystander):
    closed = second.service(tcp(80, CLOSED_PORT), app=ONE, type="ClusterIP")
    paths = path("/", ONE), path("/dead", closed.name)
    entries = [{"hosts": ["shop.test"]}]
    shop = second.ingress(
        rule("shop.test", *paths), tls=entries, annotations=nginx({"ssl-redirect": "true"})
    )
    targets = {
        "old.test": "http://shop.test/dead",
        "away.test": f"http://localhost:{bystander}/",
        "loop.test": "http://loop.test/",
    }
    for name, target in targets.items():
        redirect = nginx({"permanent-redirect": target})
        second.ingress(rule(name, path("/", ONE)), annotations=redirect).address()
    resolve(hosts, shop.address(), "shop.test", *targets)

    assert eventually(lambda: doctor.passes(shell, "http://shop.test")).count("request") == 2
    for url in "http://shop.test/dead", "http://old.test":
        dead = eventually(lambda url=url: doctor.blames("request", shell, url))
        assert (dead.subject, "502" in dead.detail) == ("https://shop.test/dead", True)
    away = eventually(lambda: doctor.by_hop(shell, "http://away.test"))["request"]
    assert (away.status, away.subject) == ("skipped", targets["away.test"])
    assert "do not end" in doctor.blames("request", shell, "http://loop.test").detail


def test_a_service_answers_at_its_address_and_its_host_port(second, shell):
    service = second.service(annotations={HOST_PORTS: "80:18082"})
    address = service.reachable()

    for url in f"http://{address}", "http://localhost:18082/":
        doctor.comes_to_pass("request", shell, url)
    assert "TLS" in doctor.blames("request", shell, f"https://{address}:80").detail
    assert "no TCP port 81" in doctor.blames("address", shell, f"http://{address}:81").detail
    unnamed = doctor.blames("name", shell, f"http://{service.name}.default.second.test")
    assert "--names" in unnamed.help
