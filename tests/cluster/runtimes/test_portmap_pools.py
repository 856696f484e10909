"""The containers that publish ports, on runtimes that publish them late, in part or not at all."""

from contextlib import suppress
from ipaddress import ip_network
from subprocess import TimeoutExpired

from contract.support.endpoints import Slice, endpoint
from gateway.support.traffic import answer
from harness.imitation import TUNNEL
from harness.ingress import path, rule
from harness.manifests import HTTP, UDP, tcp, udp
from harness.observe import helpers
from harness.reports import wait_for_warning, wait_until_unreachable
from harness.wait import eventually, wait_for

POOL = 16
MANY_PORTS = range(1000, 1070)
MANY_ENDPOINTS = 100
# A stop must not report success just because the engine has taken this many seconds.
SLOW_START = 5


def bindings(container):
    """The protocol and the requested outside port of each port that it publishes."""
    asked = container.inspect()["HostConfig"]["PortBindings"]
    return [(name.partition("/")[2], binding["HostPort"]) for name, (binding,) in asked.items()]


def absent_pods(cluster, node):
    """Many endpoints in the node's range, which no request is meant to reach."""
    cidr = ip_network(cluster.api.get("nodes", node)["spec"]["podCIDR"])
    addresses = list(cidr.hosts())[-MANY_ENDPOINTS:]
    return [{"addresses": [str(address)], "nodeName": node} for address in addresses]


def test_a_pool_that_is_listed_late_and_in_part_is_used(main, launcher, docker_desktop, desktop):
    launcher.reset()
    earlier = len(docker_desktop.requests())
    service = main.service()

    with docker_desktop.losing_a_port():
        launcher.serve(TUNNEL, **desktop.place)
        assert desktop.http(service.reachable()).port == HTTP

    requests = docker_desktop.requests()[earlier:]
    assert len([r for r in requests if "/create?name=kindlb-portmap" in r]) == 1
    assert len(helpers("portmap")) == 1


def test_udp_has_pools_of_its_own_outside_the_ephemeral_range(main, launcher, imitate):
    wsl = imitate("wsl2-mirrored").side("wsl")
    # This covers half of the ports from which kindlb chooses.
    wsl.run("sysctl", "net.ipv4.ip_local_port_range=15000 24999")
    web = main.service()
    launcher.serve(TUNNEL, **wsl.place)

    assert wsl.http(web.reachable()).port == HTTP
    (first,) = helpers("portmap")
    # One more port shows whether the engine's relay works.
    assert [protocol for protocol, _ in bindings(first)] == ["tcp"] * (POOL + 1)

    assert wsl.udp(main.service(udp(53)).reachable()).port == UDP
    (second,) = set(helpers("portmap")) - {first}
    for protocol, port in bindings(second):
        assert protocol == "udp"
        assert 25000 <= int(port) <= 29999


def test_without_udp_a_services_tcp_ports_still_work(main, launcher, imitate):
    side = imitate("colima").side()
    mixed, only_udp = main.service(tcp(53), udp(53)), main.service(udp(53))

    launcher.serve(TUNNEL, **side.place)

    assert side.http(mixed.reachable(), 53).port == HTTP
    wait_for_warning(mixed, "ProtocolNotTunnelled", "53/udp")
    wait_for_warning(only_udp, "AccessFailed")
    wait_until_unreachable(only_udp, "AccessFailed")
    mixed.reachable()


def test_many_ports_hold_up_nobody_and_leave_no_spares(main, launcher, docker_desktop, desktop):
    launcher.shared(TUNNEL, **desktop.place)
    main.service().reachable()
    (first,) = helpers("portmap")

    with docker_desktop.stalling_starts():
        big = main.service(*map(tcp, MANY_PORTS))
        wait_for(lambda: len(helpers("portmap")) > 1, "a further pool to be on its way")

        small = main.service().reachable()
        assert desktop.http(small).port == HTTP
        assert big.condition().get("status") != "True"

    address = big.reachable()
    assert {desktop.http(address, port).port for port in MANY_PORTS} == {HTTP}

    big.delete()
    wait_for(lambda: helpers("portmap") == [first], "the spare pools to go")
    assert desktop.http(small).port == HTTP


def test_a_replaced_pod_is_served_before_a_large_backend_has_all_its_slots(
    main, launcher, docker_desktop, desktop
):
    old, new = main.backends
    large, small = (main.service(type="ClusterIP", selector=None) for _ in range(2))
    only_pod = Slice(main, small, endpoints=[endpoint(old)])
    ingress = main.ingress(rule(None, path("/large", large.name), path("/small", small.name)))
    launcher.serve(TUNNEL, **desktop.place)
    address = ingress.address()
    assert eventually(lambda: answer(desktop, address, "/small")).pod == old.name
    earlier = helpers("portmap")

    def is_served_with_too_few_slots():
        pools = helpers("portmap")
        if sum(len(bindings(pool)) for pool in pools) < MANY_ENDPOINTS:
            docker_desktop.let_start(*pools)
        return answer(desktop, address, "/small").pod == new.name

    with docker_desktop.stalling_starts():
        Slice(main, large, endpoints=absent_pods(main, old.node()))
        wait_for(lambda: helpers("portmap") != earlier, "a further pool to be on its way")

        only_pod.write(endpoint(new))

        wait_for(is_served_with_too_few_slots, "the new pod to answer")


def test_a_stop_that_succeeds_leaves_no_container(main, launcher, docker_desktop, desktop):
    launcher.shared(TUNNEL, **desktop.place)
    main.service().reachable()

    with docker_desktop.stalling_starts():
        main.service(*map(tcp, MANY_PORTS[:POOL]))
        wait_for(lambda: len(helpers("portmap")) > 1, "a further pool to be on its way")
        stop = launcher.spawn("stop", **desktop.place)
        with suppress(TimeoutExpired):
            stop.process.wait(SLOW_START)

    assert (stop.wait(), helpers()) == (0, [])
