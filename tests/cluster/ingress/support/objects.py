"""Pieces of the tests' Ingresses."""

from harness.ingress import ASSIGNED_IPS
from harness.manifests import unique
from harness.observe import PORTMAPS


def nginx(annotations):
    return {f"nginx.ingress.kubernetes.io/{key}": value for key, value in annotations.items()}


def secret(cluster, certificate, name=None):
    """Returns its name."""
    metadata = {"name": name or unique("tls")}
    cluster.create({"kind": "Secret", "metadata": metadata} | certificate.secret())
    return metadata["name"]


def tls(cluster, certificate):
    """An entry of `spec.tls` for the certificate's host, with a new Secret."""
    return {"hosts": [certificate.hostname], "secretName": secret(cluster, certificate)}


def written_by_kindlb(ingress):
    """The keys of the annotations that kindlb keeps on an Ingress that it serves."""
    return ingress.annotations().keys() & {ASSIGNED_IPS, PORTMAPS}


def listed(shell, section, ingress):
    """Its entry in a list of `kindlb status`, or None."""
    return next((it for it in shell.status()[section] if it["name"] == ingress.name), None)
