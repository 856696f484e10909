"""`--dns`, as the real systemd-resolved and Chromium see it."""

import json
import os
import shlex
import signal

import pytest

from contract.support import dns
from harness import manifests
from harness.cluster import TEST_LABEL
from harness.ingress import path, rule
from harness.pod import Pod
from harness.wait import eventually, wait_for
from manual.support.pages import README, sections
from names.support.dns import CoreDns

from . import shop

HOSTNAME = "external-dns.kubernetes.io/hostname"
ELSEWHERE = "192.0.2.7"


@pytest.fixture
def upstream(laptop):
    """The laptop's usual DNS server."""
    with dns.NameServer() as server, laptop.resolving_by_systemd(dns.ADDRESS):
        yield server


def wait_for_name(laptop, name, *addresses):
    def check():
        assert laptop.lookup(name) == list(addresses), name

    eventually(check)


def pod_with_the_authority(cluster, laptop):
    """As docs/certificates.md has it."""
    data = {"ca.crt": laptop.run("kindlb", "ca")}
    cluster.create({"kind": "ConfigMap", "metadata": {"name": "kindlb-ca"}, "data": data})
    volumes = [{"name": "ca", "configMap": {"name": "kindlb-ca"}}]
    pod = manifests.pod("shop", "shop", volumes=volumes)
    (container,) = pod["spec"]["containers"]
    container["volumeMounts"] = [{"name": "ca", "mountPath": "/ca"}]
    container["env"].append({"name": "SSL_CERT_FILE", "value": "/ca/ca.crt"})
    cluster.create(pod)
    return Pod(cluster.api, "shop").wait_ready()


def test_after_the_readmes_lines_a_login_works_in_the_browser_and_in_a_pod(
    second, laptop, upstream
):
    spec = {"type": "ExternalName", "externalName": "host.docker.internal"}
    second.create({"kind": "Service", "metadata": {"name": "shop"}, "spec": spec})
    login = second.ingress(rule("login.test", path("/", "shop")))

    def fetch_in_pod(url):
        return second.kubectl("exec", "shop", "--", "curl", "--silent", "--show-error", url)

    with shop.serving(fetch_in_pod):
        (step,) = sections(README)["HTTPS by name"]
        as_root, create, _ = step.commands.splitlines()
        laptop.sudo("sh", "-c", as_root.replace("sudo ", ""))
        second.kubectl(*shlex.split(create)[1:])
        second.kubectl("label", "ingress/shop", f"{TEST_LABEL}=test")
        pod_with_the_authority(second, laptop)
        laptop.run("kindlb", "wait", "ingress/shop", login.name)
        for name in "login.test", "pr-17.shop.test":
            CoreDns(second).wait_for(name, login.address())

        page = laptop.chromium("https://pr-17.shop.test")

        assert "Welcome, ann" in page
        assert shop.NEWS in page
        assert "ERR_" not in page
        assert laptop.run("kindlb", "url", "pr-17.shop.test").strip() == "http://pr-17.shop.test"


def test_systemd_resolved_asks_kindlb_only_for_wildcards_and_only_while_it_lives(
    second, laptop, upstream
):
    others = "db.corp.example", "printer.test", "example.org", "x.app.corp.example"
    for name in *others, "a.shop.corp.example":
        upstream.set(name, ELSEWHERE, ttl=300)
    laptop.sudo("kindlb", "start", "--dns", "--domain=corp.example")
    assert laptop.lookup("a.shop.test") == []
    assert laptop.lookup("a.shop.corp.example") == [ELSEWHERE]

    names = "*.shop.test,*.shop.corp.example,app.corp.example"
    address = second.service(annotations={HOSTNAME: names}).reachable()

    for name in "a.shop.test", "a.shop.corp.example", "app.corp.example":
        wait_for_name(laptop, name, address)
    for name in others:
        assert laptop.lookup(name) == [ELSEWHERE]
    status = json.loads(laptop.run("kindlb", "status", "-o", "json"))
    assert status["dnsProblem"] is None

    laptop.sudo("resolvectl", "revert", "kindlb-dns")
    wait_for_name(laptop, "b.shop.test", address)

    os.kill(status["pid"], signal.SIGKILL)
    wait_for(lambda: "kindlb" not in laptop.sudo("resolvectl", "status"), "the interface to go")
    assert laptop.lookup("a.shop.corp.example") == [ELSEWHERE]
    eventually(lambda: laptop.sudo("kindlb", "cleanup"))
