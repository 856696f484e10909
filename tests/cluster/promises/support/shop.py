"""One object for each of `features`, in front of a cluster's backends."""

from contract.support.traffic import names
from faults.support.rig import web
from gateway.support.objects import listener, rule, verdicts
from harness import ingress
from harness.clients import host
from harness.manifests import ECHO, tcp
from harness.specs import FAMILIES, POD
from harness.wait import wait_for
from ingress.support.objects import tls
from names.support.objects import own_name

ROUTE_HOST, INGRESS_HOST = "route.test", "shop.test"
TCP_PORT = 7


class Shop:
    """A Gateway with HTTP and TCP, an Ingress with TLS, and a Service in pod mode."""

    def __init__(self, api, certificate, authority):
        """`authority` is a file that holds the certificate."""
        self._api, self._cluster, self._authority = api, api.cluster, authority
        backend = api.backend(tcp(80), tcp(TCP_PORT, ECHO), ipFamilyPolicy="PreferDualStack")
        api.wait_for_endpoints(backend)
        self.gateway = api.gateway(listener(), listener("TCP", TCP_PORT))
        parent = {"parentRefs": [{"name": self.gateway.name}]}
        spec = parent | {"hostnames": [ROUTE_HOST], "rules": [rule(backend)]}
        self.routes = [
            api.make("HTTPRoute", spec=spec),
            api.route(self.gateway, rule(backend, port=TCP_PORT), kind="TCPRoute"),
        ]
        self.ingress = self._cluster.ingress(
            ingress.rule(INGRESS_HOST, ingress.path("/", backend.name)),
            tls=[tls(self._cluster, certificate)],
        )
        self.pod_service = web(self._cluster, **POD)

    def wait_until_served(self, features):
        for family in FAMILIES:
            if "gateways" in features:
                self.gateway.programmed(family)
            if "ingresses" in features:
                self.ingress.address(family)
            if "pod mode" in features:
                self.pod_service.reachable(family)
        if "gateways" in features:
            wait_for(lambda: all(route.status() for route in self.routes), "the routes' statuses")

    def stored(self, features):
        """What a build with these features has written to the cluster."""
        found = {}
        if "gateways" in features:
            found["Gateway"] = self.gateway.addresses(), _annotations(self.gateway)
            found["its conditions"] = verdicts(self.gateway.status()["conditions"])
            # Release 62aa961 writes it only on Services.
            found["its conditions"].pop("kindlb.dev/Reachable", None)
            found["its routes"] = [route.status()["parents"] for route in self.routes]
            found["its class"] = _uid(self._api.call("GET", "GatewayClass", "kindlb"))
            found["its Service and slices"] = {
                _uid(self._api.get(resource, name)) for resource, name in self._api.made_by_kindlb()
            }
        if "ingresses" in features:
            found["Ingress"] = self.ingress.addresses(), _annotations(self.ingress)
        if "pod mode" in features:
            found["pod mode"] = self.pod_service.addresses(), _annotations(self.pod_service)
        return found

    def entries(self):
        """The pairs of name and address that a hosts file must have."""
        owners = {
            own_name(self._cluster, self.gateway): self.gateway,
            ROUTE_HOST: self.gateway,
            INGRESS_HOST: self.ingress,
            own_name(self._cluster, self.pod_service): self.pod_service,
        }
        return {(name, at) for name, owner in owners.items() for at in owner.addresses().values()}

    def assert_answers_by_name(self, hosts):
        for family in "--ipv4", "--ipv6":
            answers = [
                hosts.curl(f"http://{ROUTE_HOST}", family),
                hosts.curl(f"https://{INGRESS_HOST}", family, "--cacert", self._authority),
                hosts.curl(f"http://{own_name(self._cluster, self.pod_service)}", family),
            ]
            assert {answer.pod for answer in answers} <= names(self._cluster.backends)
        for address in self.gateway.addresses().values():
            assert host.echo(address, TCP_PORT, b"new") == b"new"

    def assert_taken_back(self):
        """Of the objects that are no Services."""
        status = self.gateway.status()
        assert set(verdicts(status.pop("conditions")).values()) == {("Unknown", "Pending")}
        assert status == {}
        assert [route.status().get("parents", []) for route in self.routes] == [[], []]
        assert (self._api.names("GatewayClass"), self._api.made_by_kindlb()) == (set(), [])
        assert self.ingress.addresses() == {}


def _annotations(thing):
    return thing.get()["metadata"].get("annotations")


def _uid(found):
    return found["metadata"]["uid"]
