"""Puts the CRDs into a shared cluster, and takes them out again."""

from contextlib import contextmanager, suppress

from harness.api import NotFound
from harness.wait import wait_for

from . import upstream
from .objects import GROUP, GatewayApi, verdicts

KIND = "CustomResourceDefinition"
OLDEST = "v1.0.0-standard"
# All that the example needs. Each CRD costs the API server about half a second.
FOR_HTTP = ["gatewayclasses", "gateways", "httproutes"]


def files(bundle, *plurals):
    """By default all CRDs. Upstream's admission policy is left out, since it would outlast them."""
    found = {file.stem.partition("_")[2]: file for file in upstream.crds(bundle).iterdir()}
    wanted = plurals or [plural for plural in found if not plural.startswith("vap_")]
    return [found[plural] for plural in wanted]


def present(api):
    """The CRDs by their plurals."""
    found = api.call("GET", KIND)["items"]
    return {it["spec"]["names"]["plural"]: it for it in found if it["spec"]["group"] == GROUP}


def releases(api):
    key = f"{GROUP}/bundle-version"
    return {plural: it["metadata"]["annotations"][key] for plural, it in present(api).items()}


def apply(api, bundle, *plurals):
    """As upstream tells its users to."""
    flags = [f"--filename={file}" for file in files(bundle, *plurals)]
    api.cluster.kubectl("apply", "--server-side", *flags)

    def is_established(definition):
        conditions = definition["status"]["conditions"] or []
        return verdicts(conditions).get("Established", ("False",))[0] == "True"

    wait_for(lambda: all(map(is_established, present(api).values())), "the CRDs to be served")


def delete(api):
    for definition in present(api).values():
        with suppress(NotFound):
            api.call("DELETE", KIND, definition["metadata"]["name"])
    wait_for(lambda: not present(api), "the CRDs to go")


def remove(api):
    """Leaves the cluster as if it had never had them."""
    delete(api)
    api.clean()


@contextmanager
def installed(cluster, launcher, *plurals):
    """Gives Gateway API with the standard channel's CRDs. Its objects go with them."""
    api = GatewayApi(cluster)
    try:
        apply(api, "standard", *plurals)
        yield api
    finally:
        launcher.reset()
        remove(api)
