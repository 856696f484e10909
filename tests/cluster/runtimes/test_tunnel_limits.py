"""Tunnels on a desktop that is short of ports, descriptors or room for the kind subnet."""

import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

from harness.clients import Answer
from harness.imitation import TUNNEL
from harness.manifests import HTTP, UDP, tcp, udp
from harness.observe import portmaps
from harness.reports import wait_for_warning
from harness.wait import eventually

DESCRIPTORS = 200


def test_a_portmap_that_never_answers_is_skipped(main, second, launcher, docker_desktop, desktop):
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    dead = set(range(first, last + 1, 2)) - {main.api.port, second.api.port}
    ports = [80, 81, 82, 83]

    with docker_desktop.reserving(dead):
        launcher.serve(TUNNEL, **desktop.place)
        service = main.service(*map(tcp, ports), *map(udp, ports))
        address = service.reachable()

        for port in ports:
            assert desktop.http(address, port).port == HTTP
            assert desktop.udp(address, port).port == UDP
        assert not dead & {port for _, port in portmaps(service).values()}


def test_running_out_of_descriptors_refuses_only_new_clients(main, launcher, desktop):
    limit = [shutil.which("prlimit"), f"--nofile={DESCRIPTORS}"]
    kindlb = launcher.serve(TUNNEL, wrapper=limit, **desktop.place)
    service = main.service(tcp(80), udp(53))
    address = service.reachable()

    with (
        desktop.http_session(address) as old_stream,
        desktop.connect(address, 53, socket.SOCK_DGRAM) as old_flow,
    ):

        def old_clients_pods():
            old_flow.send(b"who")
            return old_stream.request().pod, Answer.parse(old_flow.recv(1000)).pod

        pods = old_clients_pods()
        with ExitStack() as crowd:
            served = 0
            while served < DESCRIPTORS:
                try:
                    crowd.enter_context(desktop.http_session(address)).request()
                except ConnectionError:
                    break
                served += 1
            assert 10 < served < DESCRIPTORS
            wait_for_warning(service, "LimitExceeded", f"{address}:80", "ulimit -n")
            for _ in range(DESCRIPTORS):
                crowd.enter_context(desktop.connect(address, 53, socket.SOCK_DGRAM)).send(b"who")

            assert eventually(old_clients_pods) == pods
            wait_for_warning(service, "LimitExceeded", f"{address}:53", "ulimit -n")
            assert service.condition()["status"] == "True"

    assert eventually(lambda: desktop.http(address)).port == HTTP
    assert kindlb.stop() == 0
    assert desktop.aliases() == set()
    assert desktop.run("nft", "list", "ruleset") == ""


def test_no_alias_inside_a_network_that_the_machine_is_on(main, launcher, desktop):
    subnet = main.network.subnet()
    launcher.stop_all()

    with desktop.holding(f"{subnet[999]}/{subnet.prefixlen}"):
        launcher.serve(TUNNEL, **desktop.place)
        service = main.service()

        message = service.event("AccessFailed")["message"]
        assert str(subnet) in message
        assert "--subnet" in message
        assert desktop.aliases() == set()
        assert service.ingress() == []

    assert desktop.http(service.reachable()).port == HTTP
