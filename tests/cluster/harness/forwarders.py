"""The two forwarders, and how they differ to a test."""

import pytest

from .daemon import ENGINE_USER, ROOT
from .observe import helpers

USERS = {"host": ROOT, "container": ENGINE_USER}

# Without one of these two marks, a test runs under the host forwarder.
each_forwarder = pytest.mark.parametrize("forwarder", USERS, indirect=True)
container_forwarder = pytest.mark.parametrize("forwarder", ["container"], indirect=True)


def own_address(forwarder, network, family="IPv4"):
    """What a node sees as the client of the host's connections, and of all masqueraded ones."""
    if forwarder == "host":
        return network.gateway(family)
    (container,) = helpers("forwarder", network.name)
    return container.address(family)
