"""A Gateway and an Ingress whose pod answers with the X-Forwarded-For that it got."""

from contextlib import contextmanager
from dataclasses import dataclass

from harness import ingress
from harness.manifests import tcp
from harness.specs import FAMILIES

from .objects import Gateway, rule
from .servers import serving
from .traffic import get


@dataclass(frozen=True)
class Sites:
    gateway: Gateway
    ingress: ingress.Ingress

    def addresses(self, family="IPv4"):
        """Waits until both are served."""
        return {"Gateway": self.gateway.programmed(family), "Ingress": self.ingress.address(family)}

    def assert_seen_as(self, client, address_of):
        """Asks each once in each family. `address_of` gives the expected address for a family."""
        found, expected = {}, {}
        for family in FAMILIES:
            for kind, address in self.addresses(family).items():
                found[kind, family] = forwarded_for(client, address)
                expected[kind, family] = address_of(family)
        assert found == expected, f"X-Forwarded-For is {found}, not {expected}"


def forwarded_for(client, address, port=80):
    status, body = get(client, address, port=port)
    assert status == 200, f"{status} {body}"
    return body


@contextmanager
def created(api):
    """If kindlb starts afterwards, the first request must succeed."""
    cluster = api.cluster
    pages = {"/": lambda headers: headers["X-Forwarded-For"].encode()}
    with serving(pages, cluster.backends[0].client(), "0.0.0.0") as server:
        backend, gateway = api.backend(tcp(80, server.server_port)), api.gateway()
        api.route(gateway, rule(backend))
        api.wait_for_endpoints(backend)
        yield Sites(gateway, cluster.ingress(ingress.rule(None, ingress.path("/", backend.name))))
