"""Upstream's CRDs and backends, as netns/recipes/gateway builds them."""

from functools import cache

from harness import lab

from . import images


@cache
def folder():
    """Fails with the remedy if the part is not built, since a lab cannot fetch it."""
    return lab.built("gateway")


def crds(bundle):
    """`bundle` is "standard" or "experimental", with "v1.0.0-" in front for the oldest version."""
    return folder() / "crds" / bundle


def apply_crds(cluster, bundle):
    cluster.kubectl("apply", "--server-side", "--filename", crds(bundle))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=60s")


def load_images(cluster, pattern="*"):
    for archive in sorted((folder() / "images").glob(pattern)):
        images.load(cluster, archive)
