"""Fixed ports on localhost, and who may open them to the LAN."""

import pytest

from harness.clients import host
from harness.daemon import ENGINE_USER
from harness.imitation import LAN_ADDRESS, ROUTER, TUNNEL
from harness.manifests import ECHO, HTTP, UDP, tcp, udp
from harness.observe import HOST_PORTS, LOCALHOST, answers, choice, listening, portmaps
from harness.specs import MODE, NO_NODE_PORTS
from harness.wait import eventually, wait_for


@pytest.mark.parametrize(
    "mode", ["host direct", "container direct", "container portmap", "container tunnel"]
)
def test_every_forwarder_and_access(main, launcher, desktop, mode):
    client, flags, options = {
        "host direct": (host, [], {}),
        "container direct": (host, [], {"user": ENGINE_USER}),
        "container portmap": (desktop, ["--access=portmap"], desktop.place),
        "container tunnel": (desktop, [], desktop.place),
    }[mode]
    kindlb = launcher.shared(*flags, **options)
    annotations = {HOST_PORTS: "80:8080,7:7007,53/udp:5353"}
    service = main.service(tcp(80), tcp(7, ECHO), udp(53), annotations=annotations)
    in_pod_mode = {HOST_PORTS: "80:8090,53/udp:5390", MODE: "pod"}
    straight = main.service(tcp(80), udp(53), annotations=in_pod_mode, **NO_NODE_PORTS)
    service.reachable()
    straight.reachable()

    assert choice(kindlb) == tuple(mode.split())
    assert client.http(LOCALHOST, 8080).port == HTTP
    assert client.echo(LOCALHOST, 7007, b"half-closed") == b"half-closed"
    assert client.udp(LOCALHOST, 5353).port == UDP
    assert client.http(LOCALHOST, 8090).port == HTTP
    assert client.udp(LOCALHOST, 5390).port == UDP
    if mode == "container portmap":
        assert client.http(*portmaps(straight)["80/tcp"]).port == HTTP
        assert client.udp(*portmaps(straight)["53/udp"]).port == UDP

    service.annotate({HOST_PORTS: None})
    wait_for(lambda: not answers(client.http, LOCALHOST, 8080), "the port to close")


def test_a_clash_with_a_program_gets_an_event_and_heals(tunnelling, main, desktop):
    with listening(desktop, 8081, LOCALHOST):
        service = main.service(annotations={HOST_PORTS: "80:8081"})

        event = service.event("HostPortUnavailable")
        assert event["type"] == "Warning"
        assert "8081" in event["message"]
        assert desktop.http(service.address()).port == HTTP

    assert eventually(lambda: desktop.http(LOCALHOST, 8081)).port == HTTP


def test_a_clash_of_two_services_leaves_the_port_to_the_first(tunnelling, main, second, desktop):
    first = second.service(annotations={HOST_PORTS: "80:8082"})
    first.reachable()

    late = main.service(annotations={HOST_PORTS: "80:8082"})

    assert "8082" in late.event("HostPortUnavailable")["message"]
    assert desktop.http(LOCALHOST, 8082).node.startswith("second-")
    first.delete()
    wait_for(lambda: desktop.http(LOCALHOST, 8082).node.startswith("main-"), "the port to pass on")


@pytest.mark.essential
def test_no_manifest_opens_a_port_to_the_lan(tunnelling, main, docker_desktop, desktop):
    lan = docker_desktop.side("lan")
    main.service(annotations={HOST_PORTS: "80:8083"}).reachable()
    for value in "80:0.0.0.0:8084", f"{LAN_ADDRESS}:80:8084":
        main.service(annotations={HOST_PORTS: value}).event("InvalidAnnotation")

    assert desktop.http(LOCALHOST, 8083).port == HTTP
    assert not answers(lan.http, LAN_ADDRESS, 8083)
    assert not answers(lan.http, LAN_ADDRESS, 8084)


def test_the_operator_can_and_source_ranges_then_apply(main, launcher, docker_desktop, desktop):
    lan = docker_desktop.side("lan")
    launcher.serve(TUNNEL, "--listen-address=0.0.0.0", **desktop.place)
    service = main.service(
        tcp(80),
        udp(53),
        annotations={HOST_PORTS: "80:8080,53/udp:5353"},
        loadBalancerSourceRanges=[f"{ROUTER}/32"],
    )
    service.reachable()

    assert lan.http(LAN_ADDRESS, 8080).port == HTTP
    assert lan.udp(LAN_ADDRESS, 5353).port == UDP
    assert not answers(desktop.http, LOCALHOST, 8080)

    service.patch(loadBalancerSourceRanges=[f"{main.network.gateway()}/32"])

    eventually(lambda: desktop.http(LOCALHOST, 8080, timeout=1))
    wait_for(lambda: not answers(lan.http, LAN_ADDRESS, 8080), "the port to close to the LAN")
    wait_for(lambda: not answers(lan.udp, LAN_ADDRESS, 5353), "the UDP port to close to the LAN")


def test_a_passthrough_service_that_would_turn_the_relay_away_says_so(main, launcher):
    launcher.serve("--listen-address=0.0.0.0", "--mode=passthrough")

    service = main.service(
        annotations={HOST_PORTS: "80:8080"}, loadBalancerSourceRanges=[f"{ROUTER}/32"]
    )

    assert "gateway" in service.event("HostPortUnavailable")["message"]
