"""A node that cannot serve is left out, and kindlb says why."""

from contextlib import contextmanager
from functools import partial

import pytest

from cli.support.shell import Shell
from contract.support.history import History
from contract.support.traffic import pods_reached
from harness.specs import PASSTHROUGH
from harness.wait import eventually

from .support.nodes import paused
from .support.rig import NOTICED


@pytest.fixture
def first_backend_only(main, selection):
    """A selector."""
    selection.choose(main.backends[0])
    return selection.selector


@contextmanager
def not_forwarding(node):
    place = node.client()
    # The kernel resets the second whenever the first changes.
    old = place.run("sysctl", "net.ipv4.ip_forward", "net.ipv4.conf.all.accept_redirects")
    place.run("sysctl", "net.ipv4.ip_forward=0")
    try:
        yield
    finally:
        place.run("sysctl", "--load=-", stdin=old)


def assert_left_and_returned(node, kindlb, offset):
    for change in "leaves", "returns":
        assert f"node {node.name}: {change}" in kindlb.log()[offset:]


def test_a_healthy_node_leaves_while_it_forwards_nothing(rig, main, first_backend_only):
    kindlb, shell = rig.serve(), Shell(rig.launcher)
    working, broken = main.workers
    services = [main.service(selector=first_backend_only, **mode) for mode in ({}, PASSTHROUGH)]
    addresses = [service.reachable() for service in services]
    histories = [History(service) for service in services]

    def assert_served_by(*nodes):
        for service in services:
            item = shell.status_of(service)
            backends = {backend.partition(":")[0] for backend in item["ports"][0]["backends"]}
            assert backends == {node.address() for node in nodes}

    eventually(lambda: assert_served_by(working, broken))
    earlier = len(kindlb.log())

    with not_forwarding(broken):
        eventually(lambda: assert_served_by(working))
        for item in map(shell.status_of, services):
            reasons = {node["name"]: node["reason"] for node in item["nodes"]}
            assert reasons[working.name] is None
            assert reasons[broken.name]
            # Only probes have been sent so far, and by now several rounds of them.
            assert item["ports"][0]["connections"] == 0
        for address in addresses:
            assert pods_reached(address) == {main.backends[0].name}

    eventually(lambda: assert_served_by(working, broken))
    for address in addresses:
        assert pods_reached(address) == {main.backends[0].name}
    assert [history.reachability() for history in histories] == [["True"], ["True"]]
    eventually(partial(assert_left_and_returned, broken, kindlb, earlier))
    assert f"node {working.name}: leaves" not in kindlb.log()[earlier:]


def test_when_no_node_is_left_the_condition_gives_the_cause_for_each(rig, main):
    kindlb = rig.serve()
    service = main.service()
    service.reachable()
    earlier = len(kindlb.log())

    def names_each_cause():
        condition = service.condition()
        assert condition["status"] == "False"
        for node in main.workers:
            assert f"{node.name} is paused" in condition["message"]
        assert f"{main.control_plane.name} has the label" in condition["message"]

    # Kubernetes would mark the shared cluster's nodes as lost after 50 s.
    with paused(main.workers[0]), paused(main.workers[1]):
        eventually(names_each_cause, NOTICED)

    service.reachable()
    for node in main.workers:
        eventually(partial(assert_left_and_returned, node, kindlb, earlier))
