"""Objects of Gateway API in a cluster, and what kindlb writes about them."""

from contextlib import suppress

from harness import lab
from harness.api import Api, NotFound
from harness.cluster import TEST_LABEL
from harness.manifests import unique
from harness.service import family_of
from harness.wait import eventually

GROUP = "gateway.networking.k8s.io"
MADE_BY_KINDLB = "app.kubernetes.io/managed-by=kindlb"
EXAMPLE = lab.CHECKOUT / "docs/examples/gateway.yaml"

COLLECTIONS = {
    "BackendTLSPolicy": f"/apis/{GROUP}/v1/namespaces/default/backendtlspolicies",
    "CustomResourceDefinition": "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    "Gateway": f"/apis/{GROUP}/v1/namespaces/default/gateways",
    "GatewayClass": f"/apis/{GROUP}/v1/gatewayclasses",
    "GRPCRoute": f"/apis/{GROUP}/v1/namespaces/default/grpcroutes",
    "HTTPRoute": f"/apis/{GROUP}/v1/namespaces/default/httproutes",
    "Secret": "/api/v1/namespaces/default/secrets",
    "TCPRoute": f"/apis/{GROUP}/v1/namespaces/default/tcproutes",
}


def listener(protocol="HTTP", port=80, **fields):
    return {"name": f"{protocol.lower()}-{port}", "protocol": protocol, "port": port} | fields


def rule(service, path=None, port=80):
    matches = {"matches": [{"path": {"value": path}}]} if path else {}
    return matches | {"backendRefs": [{"name": service.name, "port": port}]}


def verdicts(conditions):
    """The status and the reason of each type."""
    return {entry["type"]: (entry["status"], entry["reason"]) for entry in conditions}


class GatewayApi(Api):
    """What is made here is in the namespace "default", and lasts until `clean`."""

    def __init__(self, cluster):
        super().__init__(cluster.kubeconfig)
        self.cluster = cluster
        self._made = []

    def call(self, method, kind, name="", body=None):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return self._request(method, f"{COLLECTIONS[kind]}/{name}", body, content_type)

    def names(self, kind):
        return {item["metadata"]["name"] for item in self.call("GET", kind)["items"]}

    def make(self, kind, annotations=None, **fields):
        metadata = {"name": unique(kind.lower()), "annotations": annotations}
        version = "v1" if kind == "Secret" else f"{GROUP}/v1"
        manifest = {"apiVersion": version, "kind": kind, "metadata": metadata}
        self.call("POST", kind, body=manifest | fields)
        return self._own(kind, metadata["name"])

    def gateway(self, *listeners, annotations=None):
        """By default it has HTTP on port 80."""
        spec = {"gatewayClassName": "kindlb", "listeners": list(listeners or [listener()])}
        return self.make("Gateway", annotations, spec=spec)

    def route(self, gateway, *rules, kind="HTTPRoute"):
        return self.make(kind, spec={"parentRefs": [{"name": gateway.name}], "rules": rules})

    def backend(self, *ports, **options):
        """A Service that is no load balancer. Takes the arguments of `manifests.service`."""
        return self.cluster.service(*ports, type="ClusterIP", **options)

    def apply_example(self):
        """Applies the manual's file as it is. Returns its Gateway and its route."""
        self.cluster.kubectl("apply", "--filename", EXAMPLE)
        self.patch("services", "shop", {"metadata": {"labels": {TEST_LABEL: "test"}}})
        return self._own("Gateway", "gate"), self._own("HTTPRoute", "shop")

    def made_by_kindlb(self):
        """Its Services and EndpointSlices, as pairs of resource and name."""
        return [
            (resource, item["metadata"]["name"])
            for resource in ("services", "endpointslices")
            for item in self.list(resource, labelSelector=MADE_BY_KINDLB)
        ]

    def clean(self):
        while self._made:
            with suppress(NotFound):
                self._made.pop().delete()
        # The garbage collector takes up to half a minute to learn of a new kind of owner.
        for resource, name in self.made_by_kindlb():
            with suppress(NotFound):
                self.delete(resource, name)

    def _own(self, kind, name):
        made = (Gateway if kind == "Gateway" else Object)(self, kind, name)
        self._made.append(made)
        return made


class Object:
    def __init__(self, api, kind, name):
        self.api, self.kind, self.name = api, kind, name

    def get(self):
        return self.api.call("GET", self.kind, self.name)

    def status(self):
        return self.get().get("status", {})

    def patch(self, **fields):
        self.api.call("PATCH", self.kind, self.name, fields)

    def delete(self):
        self.api.call("DELETE", self.kind, self.name)

    def events(self):
        uid = self.get()["metadata"]["uid"]
        return self.api.list("events", fieldSelector=f"involvedObject.uid={uid}")


class Gateway(Object):
    def addresses(self):
        """The published addresses by family, as they are now."""
        found = [entry["value"] for entry in self.status().get("addresses", [])]
        return {family_of(address): address for address in found}

    def listeners(self):
        return {entry["name"]: entry for entry in self.status().get("listeners", [])}

    def programmed(self, family="IPv4"):
        """Waits until kindlb says so of the present spec, and returns the address."""

        def check():
            found = self.get()
            conditions = found["status"]["conditions"]
            (condition,) = (entry for entry in conditions if entry["type"] == "Programmed")
            assert condition["status"] == "True", condition
            assert condition["observedGeneration"] == found["metadata"]["generation"]

        eventually(check)
        return self.addresses()[family]
