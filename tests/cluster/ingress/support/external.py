"""Ingresses whose backend is outside the cluster."""

from contextlib import contextmanager

from gateway.support.servers import serving
from gateway.support.traffic import get
from harness.ingress import path, rule
from harness.manifests import unique
from harness.wait import eventually

PAGE = "from the dev server"


def ingress_to(cluster, name, port, prefix="/"):
    spec = {"type": "ExternalName", "externalName": name}
    service = cluster.create(
        {"kind": "Service", "metadata": {"name": unique("outside")}, "spec": spec}
    )
    return cluster.ingress(rule(None, path(prefix, service["metadata"]["name"], port)))


@contextmanager
def dev_server(place, address="0.0.0.0", port=0):
    """Gives its port."""
    with serving({"/": PAGE.encode()}, place, address, port=port) as server:
        yield server.server_port


def wait_for_answer(client, address, status, text, target="/", port=80):
    def check():
        got = get(client, address, target, port)
        assert got[0] == status and text in got[1], got

    eventually(check)
