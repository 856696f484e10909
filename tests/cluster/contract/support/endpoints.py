"""Changing a Service's endpoints without the cost of starting pods."""

from contextlib import suppress

from harness.api import NotFound
from harness.manifests import HTTP, UDP, endpoint_slice, unique

READY = {"ready": True}
DRAINING = {"ready": False, "serving": True, "terminating": True}
UNREADY = {"ready": False, "serving": False}

# They match `tcp(80)` and `udp(53)`.
SLICE_PORTS = [
    {"name": "tcp-80", "protocol": "TCP", "port": HTTP},
    {"name": "udp-53", "protocol": "UDP", "port": UDP},
]


class Selection:
    """A label that a test moves among pods. Kubernetes writes the slices."""

    def __init__(self, cluster):
        self._api = cluster.api
        self._label = unique("selected")
        self._pods = ()
        self.selector = {self._label: "yes"}

    def choose(self, *pods):
        for pod in pods:
            self._set_label(pod, "yes")
        for pod in self._pods:
            if pod not in pods:
                with suppress(NotFound):
                    self._set_label(pod, None)
        self._pods = pods

    def _set_label(self, pod, value):
        self._api.patch("pods", pod.name, {"metadata": {"labels": {self._label: value}}})


class Slice:
    """A hand-written EndpointSlice, for a Service without a selector."""

    def __init__(self, cluster, service, address_type="IPv4", endpoints=()):
        manifest = endpoint_slice(service.name, SLICE_PORTS, endpoints, address_type)
        self._api, self._name = cluster.api, manifest["metadata"]["name"]
        cluster.create(manifest)

    def write(self, *endpoints):
        self._api.patch("endpointslices", self._name, {"endpoints": endpoints})


def endpoint(pod, conditions=READY, family="IPv4"):
    return {
        "addresses": [pod_address(pod, family)],
        "nodeName": pod.node(),
        "conditions": conditions,
    }


def pod_address(pod, family="IPv4"):
    addresses = [entry["ip"] for entry in pod.get()["status"]["podIPs"]]
    return next(address for address in addresses if (":" in address) == (family == "IPv6"))
