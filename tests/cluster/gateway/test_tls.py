"""Certificates, which come from Secrets and change while they are in use."""

import json
import re
from collections import Counter

import pytest

from harness.clients import host
from harness.manifests import tcp, unique
from harness.wait import eventually, wait_for

from .support.certificates import Certificate
from .support.objects import listener, rule, verdicts
from .support.servers import serving
from .support.traffic import get

HOSTNAME = "shop.test"


@pytest.fixture
def verbose(_clusters, api, launcher):
    return launcher.shared("--verbosity=5")


def https(port, secret):
    return listener("HTTPS", port, tls={"certificateRefs": [{"name": secret.name}]})


def pod_behind(certificate, address, port=443):
    with certificate.session(address, port) as session:
        return session.request().pod


def secret_requests(cluster, metric, verb):
    """One of the API server's metrics, by scope: "resource", "namespace" or "cluster"."""
    labels = f'resource="secrets",scope="(\\w+)",subresource="",verb="{verb}"'
    text = cluster.kubectl("get", "--raw=/metrics")
    found = Counter()
    for scope, value in re.findall(rf"^{metric}\{{.*{labels}.*\}} (\d+)$", text, re.MULTILINE):
        found[scope] += int(value)
    return found


def wait_for_watches(cluster, count):
    def check():
        watches = secret_requests(cluster, "apiserver_longrunning_requests", "WATCH")
        assert watches["cluster"] == count
        assert (watches["resource"], watches["namespace"]) == (0, 0)

    eventually(check)


def test_a_listener_may_ask_for_a_certificate_of_kindlbs_own(api, second, verbose, shell, tmp_path):
    (pod,) = second.backends
    local, wrong = ({"options": {"kindlb.dev/certificate": it}} for it in ("Local", "acme"))
    gateway = api.gateway(
        listener("HTTPS", 443, hostname="*.shop.test", tls=local),
        listener("HTTPS", 8443, tls=wrong),
    )
    api.route(gateway, rule(api.backend()))
    (tmp_path / "ca.crt").write_text(shell.succeed("ca").output)
    address = wait_for(lambda: gateway.addresses().get("IPv4"), "the Gateway's address")

    curl = "curl", "--silent", "--show-error", "--fail", "--cacert", tmp_path / "ca.crt"
    target = "--connect-to", f"::{address}:", "https://a.pr-17.shop.test"
    assert pod.name in eventually(lambda: host.run(*curl, *target))
    assert "`kindlb.dev/certificate: acme` in tls.options" in json.dumps(gateway.listeners())


def test_a_secret_is_renewed_in_use_and_a_bad_one_fails_alone(
    api, second, verbose, shell, tmp_path
):
    (pod,) = second.backends
    old, new, stray = certificates = [Certificate(tmp_path, HOSTNAME) for _ in range(3)]
    others = secret_requests(second, "apiserver_longrunning_requests", "WATCH")["cluster"]
    good = api.make("Secret", **old.secret())
    # The key is that of another certificate.
    bad = api.make("Secret", stringData={"tls.crt": old.text, "tls.key": stray.key})
    api.make("Secret", **stray.secret())
    gateway = api.gateway(https(443, good), https(444, bad))
    api.route(gateway, rule(api.backend()))
    address = gateway.programmed()

    def verdict(port, condition):
        return verdicts(gateway.listeners()[f"https-{port}"]["conditions"])[condition]

    assert eventually(lambda: pod_behind(old, address)) == pod.name
    invalid = ("False", "InvalidCertificateRef")
    wait_for(lambda: verdict(444, "ResolvedRefs") == invalid, "the bad Secret to be named")
    assert [verdict(port, "Programmed")[0] for port in (443, 444)] == ["True", "False"]
    with pytest.raises(OSError):
        pod_behind(old, address, 444)
    wait_for_watches(second, others + 1)

    with old.session(address) as session:
        session.request()
        good.patch(**new.secret())
        assert eventually(lambda: pod_behind(new, address)) == pod.name
        assert session.request(b"still open").pod == pod.name

    bad.patch(stringData={"tls.crt": stray.text})
    assert eventually(lambda: pod_behind(stray, address, 444)) == pod.name

    said = json.dumps([gateway.get(), gateway.events(), shell.status()])
    gateway.delete()
    wait_for_watches(second, others)
    said += verbose.log()
    for certificate in certificates:
        assert [piece for piece in certificate.pieces_of_the_key() if piece in said] == []


def test_a_policy_trusts_a_self_signed_backend_and_no_other(api, second, verbose, tmp_path):
    own, other = (Certificate(tmp_path, HOSTNAME) for _ in range(2))
    authority = unique("authority")
    metadata = {"name": authority}
    second.create({"kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": own.text}})
    place = second.backends[0].client()

    with serving({"/": b"private"}, place, "0.0.0.0", own.server_context()) as server:
        backend = api.backend(tcp(443, server.server_port))
        references = [{"group": "", "kind": "ConfigMap", "name": authority}]
        policy = {
            "targetRefs": [{"group": "", "kind": "Service", "name": backend.name}],
            "validation": {"hostname": HOSTNAME, "caCertificateRefs": references},
        }
        api.make("BackendTLSPolicy", spec=policy)
        gateway = api.gateway()
        api.route(gateway, rule(backend, port=443))
        address = gateway.programmed()
        wait_for(lambda: get(host, address) == (200, "private"), "the backend to answer")

        api.patch("configmaps", authority, {"data": {"ca.crt": other.text}})

        wait_for(lambda: get(host, address)[0] == 502, "the backend to be distrusted")
        assert "certificate" in get(host, address)[1]
