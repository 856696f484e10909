"""Faults on a Service."""

import re
import signal
import socket
import time

import pytest

from cli.support import doctor
from harness.clients import host
from harness.commands import run
from harness.manifests import DUAL_STACK, ECHO, tcp, udp
from harness.observe import SILENCE, answers
from harness.specs import FAMILIES, MODE, MODES, POD
from harness.wait import eventually, seconds, wait_for

from .measures import (
    DELAY,
    DELAY_FLAG,
    assert_share,
    each_way,
    exchange,
    is_delayed,
    resets,
    udp_answers,
)

PORTS = tcp(80), tcp(7, ECHO), udp(53)


@pytest.fixture
def service(second, desk):
    service = second.service(*PORTS, **DUAL_STACK)
    address = service.reachable()
    eventually(lambda: desk.client.udp(address, timeout=SILENCE))
    return service


@each_way
def test_a_delay_holds_tcp_back_until_it_is_cleared(second, desk, service):
    address, pod = service.address(), second.backends[0].client()

    assert "delay 300ms" in desk.fault(service.name, DELAY_FLAG)

    for family in FAMILIES:
        assert is_delayed(desk.client.http, service.address(family))
    assert is_delayed(pod.http, address)
    assert desk.client.echo(address, 7, bytes(50_000)) == bytes(50_000)
    with desk.client.http_session(address) as session:
        assert is_delayed(session.request)

        assert "ended delay 300ms" in desk.fault(service.name, "--clear")

        assert not is_delayed(session.request)
    assert not is_delayed(desk.client.http, address)


# No imitation carries UDP to the desktop. engines/ has a runtime that does.
@pytest.mark.parametrize("way", ["host", "container"], indirect=True)
def test_a_delay_reaches_a_udp_flow_that_is_open(second, desk, service):
    for client in desk.client, second.backends[0].client():
        with client.connect(service.address(), 53, socket.SOCK_DGRAM) as flow:
            exchange(flow)

            desk.fault(service.name, DELAY_FLAG)
            assert is_delayed(exchange, flow)

            desk.fault("--clear")
            assert not is_delayed(exchange, flow)


@each_way
def test_loss_and_resets_take_their_share(second, desk, service):
    address = service.address()
    desk.fault(service.name, "--loss=20%", "--port=53")
    desk.fault(service.name, "--reset=30%", "--port=80")

    for client in desk.client, second.backends[0].client():
        assert_share(udp_answers(client, address, 1000), 1000, 0.8 * 0.8)
        assert_share(resets(lambda c=client: c.http(address), 300), 300, 0.3)
    assert resets(lambda: desk.client.echo(address, 7, b"x"), 30) == 0


@each_way
def test_a_blackhole_silences_open_connections_and_no_probe_hides_it(desk, service):
    with desk.client.connect(service.address(), 7, timeout=SILENCE) as stream:
        exchange(stream)

        desk.fault(service.name, "--blackhole")

        with pytest.raises(TimeoutError):
            exchange(stream)
        for family in FAMILIES:
            with pytest.raises(TimeoutError):
                desk.client.http(service.address(family), timeout=SILENCE)
            with pytest.raises(TimeoutError):
                desk.client.udp(service.address(family), timeout=SILENCE)
        assert desk.shell.status_of(service)["state"] == "ready"
        assert "fault: svc/" in desk.shell.succeed("status").output
        (listed,) = desk.shell.status()["faults"]
        assert (listed["name"], listed["fault"]) == (service.name, "blackhole")

        desk.fault("--clear")

        stream.settimeout(30)
        assert stream.recv(16) == b"echo"


@each_way
def test_doctor_names_the_fault_that_it_meets(desk, service, way):
    desk.fault(service.name, "--reset=100%")

    fault, *failures = doctor.problems(desk.shell, service.name)

    assert (fault.hop, fault.detail) == ("fault", "`kindlb fault` has set reset 100%")
    # With direct access its connection is a probe, which faults spare.
    assert len(failures) == (way == "tunnel")
    assert all(fault.help in failure.help for failure in failures)

    desk.fault(*fault.help.split("`")[1].split()[2:])

    assert doctor.problems(desk.shell, service.name) == []


@pytest.mark.parametrize("way", ["host", "container"], indirect=True)
def test_a_rate_limit_lets_no_more_through(desk, service):
    bytes_per_second, size = 250_000, 1_000_000
    desk.fault(service.name, "--rate=2mbit")

    took = seconds(lambda: desk.client.http(service.address(), body=bytes(size), timeout=60))

    # The first second's worth passes at once.
    assert took > size / bytes_per_second - 1


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_takes_faults_and_has_its_old_rules_after_them(main, desk, mode):
    service = main.service(*PORTS, annotations={MODE: mode})
    address = service.reachable()

    def rules():
        table = run("nft", "--stateless", "--terse", "list", "table", "inet", "kindlb")
        return [line for line in table.splitlines() if re.search(r"\b(fault|until)", line)]

    desk.fault(service.name, DELAY_FLAG, "--port=80")
    desk.fault(service.name, "--blackhole", "--port=53")

    assert is_delayed(host.http, address)
    assert not answers(host.udp, address)
    assert rules()
    desk.fault("--clear")
    assert rules() == []


def test_a_fault_for_one_pod_spares_the_other(main, desk):
    slow, other = (pod.name for pod in main.backends)
    service = main.service(*PORTS, **POD)
    address = service.reachable()

    def sample():
        start = time.monotonic()
        return host.http(address).pod, time.monotonic() - start > DELAY * 0.95

    desk.fault(service.name, DELAY_FLAG, f"--pod={slow}")
    samples = {sample() for _ in range(24)}
    assert {(slow, True), (other, False)} <= samples
    assert (slow, False) not in samples

    assert "another --pod" in desk.refusal(service.name, "--reset=50%", f"--pod={other}")

    desk.fault(service.name, "--blackhole", f"--pod={slow}")
    reached = set()
    for _ in range(24):
        try:
            reached.add(host.udp(address, timeout=0.2).pod)
        except TimeoutError:
            reached.add(None)
    assert reached == {other, None}
    assert len(desk.shell.status()["faults"]) == 1


def test_what_cannot_apply_is_refused_and_the_old_fault_stays(desk, service):
    desk.fault(service.name, "--loss=5%")

    for flags, cause in [
        (["--status=503"], "sees no request"),
        (["--loss=1%", "--port=81"], "its ports are [7, 53, 80]"),
        (["--reset=1%", "--port=53"], "only TCP"),
        (["--loss=1%", "--pod=web"], "kube-proxy picks its pods"),
    ]:
        assert cause in desk.refusal(service.name, *flags)

    assert [fault["fault"] for fault in desk.shell.status()["faults"]] == ["loss 5%"]


@pytest.mark.parametrize("way", ["host", "container"], indirect=True)
def test_a_killed_kindlb_leaves_no_port_broken(desk, service, launcher):
    address = service.address()
    # A delay ends within seconds, however long it was meant to last.
    desk.fault(service.name, DELAY_FLAG, "--for=1h")
    desk.fault(service.name, "--blackhole", "--port=7", "--for=6s")
    with desk.client.connect(address, 53, socket.SOCK_DGRAM, timeout=SILENCE) as flow:
        assert is_delayed(exchange, flow)

        launcher.processes[0].stop(signal.SIGKILL)

        assert not answers(desk.client.echo, address, 7, b"x")
        # It keeps sending, so its conntrack entry never expires.
        eventually(lambda: exchange(flow))
    wait_for(lambda: answers(desk.client.http, address), "port 80")
    wait_for(lambda: answers(desk.client.echo, address, 7, b"x"), "port 7")
    launcher.clean_up()
