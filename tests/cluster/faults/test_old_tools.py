"""The container forwarder on the tools of Debian 12, which node images had until kind 0.32."""

from contract.support.flows import UdpFlow
from contract.support.traffic import pods_reached, wait_for_admission
from harness.clients import assert_refused, host
from harness.forwarders import container_forwarder
from harness.lab import OLD_TOOLS_IMAGE
from harness.manifests import tcp
from harness.observe import helpers
from harness.reports import assert_pending
from harness.specs import AFFINITY, FAMILIES, IPS, only
from harness.wait import eventually

from .support import tampering
from .support.processes import api_server_pid, frozen
from .support.rig import addresses_of, every_mode, web
from .support.traffic import IMPATIENT, Traffic


@container_forwarder
def test_rules_are_written_read_back_repaired_and_removed(rig, main, second):
    rig.serve("--forwarder-image", OLD_TOOLS_IMAGE)
    gateways = only(*map(main.network.gateway, FAMILIES))
    sticky, guarded = every_mode(main, **AFFINITY), web(main, loadBalancerSourceRanges=gateways)
    shrinking, unread = every_mode(main), web(second)
    addresses, taken = addresses_of(*sticky), unread.reachable()
    eventually(rig.check)
    kernel = rig.kernel()
    assert kernel.place.run("nft", "--version").startswith("nftables v1.0.6")

    pods = {address: pods_reached(address) for address in addresses}
    assert {len(reached) for reached in pods.values()} == {1}
    wait_for_admission(addresses_of(guarded), [host], [main.backends[0].client()])

    # The flows would go on being answered unless conntrack deleted their entries.
    for service in shrinking:
        ipv4, ipv6 = addresses_of(service)
        with UdpFlow(ipv4) as one, UdpFlow(ipv6) as other:
            assert one.is_answered(timeout=10) and other.is_answered(timeout=10)
            service.patch(ports=[tcp(80)])
            for flow in one, other:
                eventually(lambda flow=flow: assert_refused(flow.ask))

    with Traffic(addresses) as traffic:
        with frozen(api_server_pid(second)):
            rig.kill()
            rig.spawn()
            # Only the rules that it reads back can tell this process that the address is taken.
            envious = main.service(annotations={IPS: taken})
            assert_pending(envious, taken, unread.name)
            envious.delete()
        rig.loses_nothing("kindlb killed and started, on old tools", traffic)
    assert {address: pods_reached(address) for address in addresses} == pods

    with Traffic(addresses, timeout=IMPATIENT) as traffic:
        for tamper in tampering.delete_a_rule, tampering.delete_the_routes:
            tamper(kernel)
            rig.recovers(f"{tampering.name_of(tamper)}, on old tools", traffic)

    assert rig.kindlb.stop() == 0
    assert helpers("forwarder") == []
