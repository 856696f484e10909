"""Builders of Ingresses, and what kindlb writes about one."""

from .manifests import unique
from .service import family_of
from .wait import wait_for

VERSION = "networking.k8s.io/v1"
ASSIGNED_IPS = "kindlb.dev/assigned-ips"


def backend(service, port=80):
    """`service` is a name. `port` is a number or a name."""
    return {
        "service": {"name": service, "port": {"name" if isinstance(port, str) else "number": port}}
    }


def path(text, service, port=80, kind="Prefix"):
    return {"path": text, "pathType": kind, "backend": backend(service, port)}


def rule(host, *paths):
    """`host` is None for any."""
    return {"host": host, "http": {"paths": paths}}


def manifest(*rules, name=None, annotations=None, **spec):
    """Further keywords become fields of the spec."""
    return {
        "apiVersion": VERSION,
        "kind": "Ingress",
        "metadata": {"name": name or unique("ingress"), "annotations": annotations},
        "spec": {"rules": rules} | spec,
    }


def ingress_class(name, controller, is_default=False):
    default = {"ingressclass.kubernetes.io/is-default-class": "true"}
    return {
        "apiVersion": VERSION,
        "kind": "IngressClass",
        "metadata": {"name": name, "annotations": default if is_default else None},
        "spec": {"controller": controller},
    }


class Ingress:
    def __init__(self, api, created):
        self.api = api
        self.name = created["metadata"]["name"]
        self.uid = created["metadata"]["uid"]

    def get(self):
        return self.api.get("ingresses", self.name)

    def patch(self, **spec):
        self.api.patch("ingresses", self.name, {"spec": spec})

    def annotate(self, annotations):
        self.api.patch("ingresses", self.name, {"metadata": {"annotations": annotations}})

    def annotations(self):
        return self.get()["metadata"].get("annotations", {})

    def delete(self):
        self.api.delete("ingresses", self.name)

    def addresses(self):
        """The published addresses by family, as they are now."""
        entries = self.get()["status"]["loadBalancer"].get("ingress", [])
        return {family_of(entry["ip"]): entry["ip"] for entry in entries}

    def address(self, family="IPv4"):
        """Waits for the address to be published, which promises that it answers."""
        return wait_for(lambda: self.addresses().get(family), f"an {family} address on {self.name}")

    def events(self):
        return self.api.list("events", fieldSelector=f"involvedObject.uid={self.uid}")
