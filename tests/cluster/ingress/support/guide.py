"""An Ingress shaped like that of kind's guide: no class, no host, and two prefixes."""

from gateway.support.traffic import answer
from harness.ingress import path, rule
from harness.manifests import HTTP, OTHER_HTTP, tcp

# The cluster's backend pod stands for both programs, and says on which port it was asked.
TARGET_PORTS = {"/foo": HTTP, "/bar": OTHER_HTTP}


def apply(cluster, **options):
    """The Services have their endpoints first, so the first request must succeed."""
    services = {
        prefix: cluster.service(tcp(8080, target), type="ClusterIP")
        for prefix, target in TARGET_PORTS.items()
    }
    for service in services.values():
        cluster.api.wait_for_endpoints(service)
    paths = [path(prefix, service.name, 8080) for prefix, service in services.items()]
    return cluster.ingress(rule(None, *paths), **options)


def assert_answers(client, address, port=80):
    """Tries each prefix once."""
    found = {prefix: answer(client, address, prefix, port).port for prefix in TARGET_PORTS}
    assert found == TARGET_PORTS, found
