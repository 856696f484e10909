"""What `doctor` and the condition say in pod mode."""

from contextlib import ExitStack

import pytest

from harness.clients import host
from harness.machine import nft_table
from harness.manifests import HTTP
from harness.reports import wait_until_unreachable
from harness.specs import MODE, POD

from .support import doctor


@pytest.mark.extended
def test_a_cni_that_takes_no_packets_from_outside_is_shown_with_the_remedy(main, shell, daemon):
    service = main.service(**POD)
    address = service.reachable()
    hops = doctor.passes(shell, service.name)
    assert hops[hops.index("service") :] == ["service", "endpoints", "pods", "rules", "address"]
    assert shell.status_of(service)["mode"] == "pod"

    # This comes before kube-proxy's translation, so a NodePort still works.
    strict_cni = f"""chain cni {{
        type filter hook prerouting priority raw
        ip saddr {main.network.gateway()} ip daddr 10.244.0.0/16 drop
    }}"""
    with ExitStack() as stack:
        for node in main.workers:
            stack.enter_context(nft_table(node, strict_cni))

        assert "nodeport" in wait_until_unreachable(service, "NoAnswer")
        assert "nodeport" in doctor.blames("pods", shell, service.name).detail

        service.annotate({MODE: "nodeport"})
        assert host.http(service.reachable()).port == HTTP
        assert service.address() == address
