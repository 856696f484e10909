"""`--dns`, with the real CoreDNS. browsers/ has the real systemd-resolved."""

import signal
import socket

import pytest

from harness import engine
from harness.clients import host
from harness.imitation import imitated
from harness.ingress import path, rule
from harness.manifests import DUAL_STACK
from harness.wait import eventually, wait_for

from .support.dns import AAAA, NO_ERROR, NO_SUCH_NAME, REFUSED, CoreDns, query

HOSTNAME = "external-dns.kubernetes.io/hostname"
MARKER = "# BEGIN kindlb"
DOMAIN = "corp.example"
# CoreDNS gives a server this many seconds before it tries the next.
FORWARD_TIMEOUT = 2


@pytest.fixture
def coredns(second):
    server = CoreDns(second)
    before = server.corefile()
    assert MARKER not in before
    yield server
    server.set_corefile(before)
    server.wait_for_rollout()


@pytest.fixture
def start(coredns, launcher, new_hosts):
    hosts = new_hosts()
    flags = "--dns", f"--domain={DOMAIN}", "--cluster=second"
    return lambda *more, **place: launcher.serve(*flags, *more, wrapper=hosts.wrapper, **place)


def named(cluster, names, **spec):
    return cluster.service(annotations={HOSTNAME: names}, **spec)


def test_it_answers_this_machine_and_pods_and_leaves_nothing(second, coredns, start, shell):
    (pod,), before = second.backends, coredns.corefile()
    kindlb = start()
    service = named(second, "*.shop.test", **DUAL_STACK)
    ipv4, ipv6 = service.reachable(), service.address("IPv6")

    address, port = shell.status()["dns"].split(":")
    server = address, int(port)
    for transport in socket.SOCK_DGRAM, socket.SOCK_STREAM:
        assert query(host, server, "pr-17.shop.test", transport=transport) == (NO_ERROR, [ipv4])
    assert query(host, server, "pr-17.shop.test", AAAA) == (NO_ERROR, [ipv6])
    assert query(host, server, "other.test") == (NO_SUCH_NAME, [])
    assert query(host, server, "example.org") == (REFUSED, [])
    with pytest.raises(ConnectionRefusedError):
        query(pod.client(), (second.network.gateway(), int(port)), "pr-17.shop.test")
    # The lab has no resolver that kindlb could tell.
    assert "*.shop.test" in wait_for(lambda: shell.status()["dnsProblem"], "the warning")
    assert "do not resolve *.shop.test" in shell.succeed("status").unwrapped

    coredns.wait_for_rollout()
    coredns.wait_for("pr-17.shop.test", ipv4)
    assert coredns.lookup("pr-17.shop.test", AAAA) == [ipv6]
    assert pod.name in second.kubectl("exec", pod.name, "--", "curl", "-sS", "pr-17.shop.test")

    # An address is published after its name is served, so no cache may stand in the way by then.
    with coredns.checking_over_tcp():
        for _ in range(12):
            assert coredns.lookup("new.test") == []
        ingress = second.ingress(rule("new.test", path("/", service.name)))
        coredns.longest_lookup("new.test", ingress.address())

    assert kindlb.stop() == 0
    assert (coredns.corefile(), coredns.has_annotation()) == (before, False)


@pytest.mark.extended
def test_other_names_resolve_as_before_also_once_kindlb_is_killed(second, coredns, start, launcher):
    before = coredns.corefile()
    names = f"db.{DOMAIN}", "printer.test", "db.elsewhere.example"
    # Docker's resolver, to which CoreDNS forwards, knows a container's aliases.
    with engine.plain_container(*(f"--network-alias={name}" for name in names)) as container:
        kindlb = start()
        ours = named(second, f"app.{DOMAIN}").reachable()
        coredns.wait_for(f"app.{DOMAIN}", ours)

        for _ in "alive", "killed":
            for name in names:
                assert coredns.longest_lookup(name, container.address()) < FORWARD_TIMEOUT
            assert coredns.lookup("kubernetes.default.svc.cluster.local")
            kindlb.stop(signal.SIGKILL)

    assert MARKER in coredns.corefile()
    launcher.clean_up()
    assert coredns.corefile() == before


@pytest.mark.extended
def test_an_edit_of_the_corefile_stays_and_a_start_without_the_flag_takes_the_block_out(
    coredns, start, launcher, shell
):
    edited = coredns.corefile() + f"# mine\n{DOMAIN}:53 {{\n    whoami\n}}"
    kindlb = start()
    wait_for(lambda: MARKER in coredns.corefile(), "the block")

    coredns.set_corefile(edited)

    wait_for(lambda: MARKER in coredns.corefile(), "the block to be back")
    block, _, rest = coredns.corefile().partition("# END kindlb\n")
    assert (rest, DOMAIN in block, "test:53 {" in block) == (edited, False, True)
    (warning,) = wait_for(lambda: shell.status()["clusters"][0]["warnings"], "a warning")
    assert f"rules of its own for {DOMAIN}" in warning

    kindlb.stop(signal.SIGKILL)
    launcher.serve()
    wait_for(lambda: coredns.corefile() == edited, "the block to go")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("runtime", "flag"),
    [
        (None, "--forwarder=container"),
        ("desktop", "--access=tunnel"),
        ("desktop", "--access=portmap"),
        ("orbstack", "--access=auto"),
    ],
)
def test_pods_get_the_address_under_each_forwarder_and_access(
    second, coredns, lasting, start, launcher, runtime, flag
):
    start(flag, **lasting(imitated(runtime)).side().place if runtime else {})
    try:
        address = named(second, "*.shop.test").reachable()

        coredns.wait_for("pr-17.shop.test", address)
    finally:
        launcher.stop_all()


@pytest.mark.extended
def test_connect_answers_for_its_tunnels(second, lasting, new_hosts, launcher):
    runtime = lasting(imitated("wsl2-nat"))
    windows = runtime.side("windows")
    launcher.serve("--access=tunnel", **runtime.side("wsl").place)
    try:
        address = named(second, "*.shop.test").reachable()
        flags = "--dns", f"--kubeconfig={second.kubeconfig}"
        connect = launcher.spawn(
            "connect", *flags, namespace=windows.namespace, wrapper=new_hosts().wrapper
        )
        connect.wait_for_log("serving DNS at 127.0.0.1:10753")

        def check():
            assert query(windows, ("127.0.0.1", 10753), "a.shop.test") == (NO_ERROR, [address])

        eventually(check)
    finally:
        launcher.stop_all()
