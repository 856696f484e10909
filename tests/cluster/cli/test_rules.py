"""`rules`."""

from harness import engine, snapshot
from harness.commands import run
from harness.daemon import ENGINE_USER
from harness.manifests import DUAL_STACK, tcp, udp
from harness.specs import AFFINITY, PASSTHROUGH, POD

from .support.listing import objects

LIST = "nft --stateless list table {} kindlb"


def loaded_elsewhere(script, family="inet"):
    """What a new network namespace lists after `nft -f`."""
    return run("unshare", "--net", "sh", "-c", f"nft -f - && {LIST.format(family)}", stdin=script)


def test_nft_loads_them_and_they_are_what_the_daemon_installed(main, second, shell, daemon):
    services = [
        main.service(tcp(80), udp(53), **DUAL_STACK, **AFFINITY),
        main.service(loadBalancerSourceRanges=["10.0.0.0/8", str(main.network.subnet())]),
        second.service(**PASSTHROUGH),
        # With a TCP port it would have probes, whose rules only the daemon knows.
        main.service(udp(53), **POD | DUAL_STACK),
    ]
    addresses = [service.reachable() for service in services]

    result = shell.succeed("rules", user=ENGINE_USER)

    listing = loaded_elsewhere(result.output)
    assert result.log == ""
    assert all(address in listing for address in addresses)
    for family in "inet", "bridge":
        installed = run(*LIST.format(family).split())
        assert objects(loaded_elsewhere(result.output, family)) == objects(installed)
    assert loaded_elsewhere(result.output * 2) == listing


def test_without_a_daemon_they_are_a_preview_that_changes_nothing(main, launcher, shell, idle):
    service = main.service()
    before = snapshot.take()

    listing = loaded_elsewhere(shell.succeed("rules").output)

    snapshot.assert_same(before)
    assert (service.ingress(), engine.containers("label=kindlb.dev/role")) == ([], [])
    launcher.serve()
    assert f"{service.address()} . tcp . 80" in listing
