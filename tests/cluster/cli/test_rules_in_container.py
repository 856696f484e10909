"""`rules` under the container forwarder."""

import pytest

from harness.daemon import ENGINE_USER
from harness.manifests import tcp, udp
from harness.observe import helpers, portmaps

from .support.listing import objects

LIST = "nft --stateless list table inet kindlb"


@pytest.mark.extended
def test_they_are_what_the_forwarder_container_holds(main, launcher, shell):
    launcher.serve("--enable-lb-port-mapping", user=ENGINE_USER)
    ranges = ["10.0.0.0/8", f"{main.network.gateway()}/32"]
    service = main.service(tcp(80), udp(53), loadBalancerSourceRanges=ranges)
    address = service.reachable()
    portmaps(service)
    (forwarder,) = helpers("forwarder")

    script = shell.succeed("rules", user=ENGINE_USER).output

    loaded = forwarder.run("unshare", "--net", "sh", "-c", f"nft -f - && {LIST}", stdin=script)
    assert address in loaded
    assert objects(loaded) == objects(forwarder.run(*LIST.split()))
