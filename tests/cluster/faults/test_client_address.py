"""A container keeps its address, and its connections, through what befalls the host forwarder."""

from harness import engine, snapshot
from harness.clients import host
from harness.service import family_of
from harness.specs import LOCAL
from harness.wait import eventually

from .support.rig import addresses_of, every_mode
from .support.traffic import IMPATIENT, Traffic


def test_the_bridge_table_is_adopted_repaired_and_removed(rig, main):
    with engine.plain_container() as container:
        rig.launcher.reset()
        machine, client = snapshot.take(), container.client()
        rig.serve("--keep-on-exit")
        addresses = addresses_of(*every_mode(main, **LOCAL))
        eventually(rig.check)
        kernel = rig.kernel()
        before = kernel.contents()

        def is_as_before():
            assert kernel.contents() == before
            for address in addresses:
                seen_as = client.http(address, timeout=IMPATIENT).client
                assert seen_as == container.address(family_of(address))

        with Traffic(addresses, client) as traffic:
            assert rig.kindlb.stop() == 0
            traffic.wait_until_steady()
            rig.spawn().wait_for_log("serving")
            rig.kill()
            rig.spawn().wait_for_log("serving")
            rig.loses_nothing(
                "upgrade and kill, seen from a container", traffic, check=is_as_before
            )

        with Traffic(addresses, client, IMPATIENT) as traffic:
            for verb in "delete", "flush":
                host.run("nft", f"{verb} table bridge kindlb")
                rig.recovers(f"{verb} the bridge table", traffic, is_as_before)

        rig.kill()
        assert rig.launcher.spawn("cleanup").wait() == 0
        snapshot.wait_until_same(machine)
