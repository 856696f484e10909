"""A runtime that routes the containers' addresses, where an alias would hide a working route."""

from harness.daemon import ENGINE_USER
from harness.manifests import DUAL_STACK
from harness.observe import choice, choices
from harness.wait import eventually, wait_for


def test_the_route_is_used_and_needs_no_privilege(main, launcher, imitate):
    mac = imitate("orbstack").side()
    kindlb = launcher.serve(user=ENGINE_USER, **mac.place)
    service = main.service(**DUAL_STACK)

    for family in "IPv4", "IPv6":
        assert mac.http(service.reachable(family)).node.startswith("main-")
    assert choices(kindlb) == [("container", "direct")]


def test_access_follows_the_route_as_it_goes_and_returns(main, launcher, imitate):
    mac = imitate("orbstack").side()
    kindlb = launcher.serve(**mac.place)
    address = main.service().reachable()
    assert mac.http(address).node.startswith("main-")
    assert choices(kindlb) == [("container", "direct")]
    assert mac.aliases() == set()

    route = mac.run("ip", "route", "show", "dev", "vm", "proto", "boot").split()
    mac.run("ip", "route", "delete", *route)
    assert eventually(lambda: mac.http(address, timeout=1)).node.startswith("main-")
    assert choice(kindlb) == ("container", "tunnel")
    assert mac.aliases() == {address}

    mac.run("ip", "route", "add", *route)
    wait_for(lambda: mac.aliases() == set(), "the alias to go")
    assert eventually(lambda: mac.http(address)).node.startswith("main-")
    assert choice(kindlb) == ("container", "direct")
