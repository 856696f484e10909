"""A script for cloud-provider-kind, on a new cluster and on one that it served before."""

import json
import os
from pathlib import Path

import pytest

from gateway.support import definitions
from gateway.support.objects import GROUP, Gateway, listener
from harness.clients import Answer, host
from harness.commands import run
from harness.ingress import ASSIGNED_IPS, ingress_class
from harness.manifests import HTTP, OTHER_HTTP
from harness.reports import warnings
from harness.wait import wait_for

from .support import guide

NAME = "cloud-provider-kind"
ITS_GATEWAY = "kind-ingress-gateway"
SCRIPT = Path(__file__).parent / "support/examples.sh"


@pytest.fixture
def api(second, launcher):
    """Gateway API in `second`. Its objects go with the CRDs."""
    launcher.stop_all()
    with definitions.installed(second, launcher, *definitions.FOR_HTTP) as api:
        yield api


def assert_the_script_works(cluster):
    output = run(SCRIPT, env=os.environ | {"KUBECONFIG": str(cluster.kubeconfig)})
    assert [Answer.parse(line).port for line in output.splitlines()] == [HTTP, OTHER_HTTP, HTTP]


def write_status(cluster, name, status):
    flags = ["--subresource=status", "--type=merge", f"--field-manager={NAME}"]
    cluster.kubectl("patch", name, *flags, "--patch", json.dumps({"status": status}))


def leave_remains(api, cluster):
    """What cloud-provider-kind leaves when it ends. Returns an Ingress of each age."""
    older_than_its_class = guide.apply(cluster)
    cluster.create(ingress_class(NAME, "kind.sigs.k8s.io/ingress-controller", is_default=True))
    with_its_class = guide.apply(cluster, ingressClassName=NAME)
    # The host differs, so that the two do not conflict.
    (rule,) = with_its_class.get()["spec"]["rules"]
    with_its_class.patch(rules=[rule | {"host": "old.test"}])
    for kind, name, spec in [
        ("GatewayClass", NAME, {"controllerName": "kind.sigs.k8s.io/gateway-controller"}),
        ("Gateway", ITS_GATEWAY, {"gatewayClassName": NAME, "listeners": [listener()]}),
    ]:
        manifest = {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": {"name": name}}
        api.call("POST", kind, body=manifest | {"spec": spec})

    # Its Envoy container had an address from Docker, and is gone.
    dead = str(cluster.network.subnet()[200])
    write_status(cluster, f"gateway/{ITS_GATEWAY}", {"addresses": [{"value": dead}]})
    ingresses = [older_than_its_class, with_its_class]
    for ingress in ingresses:
        write_status(
            cluster, f"ingress/{ingress.name}", {"loadBalancer": {"ingress": [{"ip": dead}]}}
        )
    return ingresses


def test_the_script_works_on_a_new_cluster(api, second, launcher):
    launcher.serve()

    assert_the_script_works(second)


def test_what_it_left_is_taken_over_and_the_script_works(api, second, launcher):
    ingresses = leave_remains(api, second)

    kindlb = launcher.serve()

    def is_taken_over(ingress):
        return ingress.address() in ingress.annotations().get(ASSIGNED_IPS, "").split(",")

    wait_for(lambda: all(map(is_taken_over, ingresses)), "kindlb's address in the statuses")
    (address,) = {ingress.address() for ingress in ingresses}
    guide.assert_answers(host, address)
    assert Gateway(api, "Gateway", ITS_GATEWAY).programmed() != address

    assert_the_script_works(second)
    assert second.api.get("ingresses", "apps")["spec"]["ingressClassName"] == NAME
    assert [warnings(ingress) for ingress in ingresses] == [[], []]

    # kindlb did not make the classes, so they stay.
    assert kindlb.stop() == 0
    assert second.api.exists("ingressclasses", NAME)
    assert api.names("GatewayClass") == {NAME}
