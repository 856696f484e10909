"""`status`."""

import json
import re
from collections import Counter

import pytest

from harness import manifests
from harness.clients import host
from harness.daemon import ENGINE_USER, User
from harness.forwarders import USERS
from harness.manifests import DUAL_STACK, OTHER_HTTP, tcp, udp
from harness.specs import POD
from harness.wait import eventually, wait_for

NEIGHBOURS = {
    "with the engine": User(4243, 4243, may_use_engine=True),
    "without it": User(4243, 4243, may_use_engine=False),
}


def table(shell, *arguments):
    """Cuts the last table at the columns of its header, so one that is not aligned is garbled."""
    blocks = shell.succeed("status", *arguments).output.split("\n\n")
    *_, last = (block for block in blocks if block.startswith(("NAME ", "PORT ")))
    header, *lines = last.splitlines()
    columns = {match[0]: match.start() for match in re.finditer(r"\S+( \S+)*", header)}
    ends = [*list(columns.values())[1:], None]
    cuts = dict(zip(columns, map(slice, columns.values(), ends), strict=True))
    return [{name: line[cut].rstrip() for name, cut in cuts.items()} for line in lines]


def reported_reachable(shell, service):
    service.reachable()
    wait_for(lambda: shell.status_of(service)["reachable"], "status to catch up")
    return shell.status_of(service)


def test_the_wide_table_has_a_line_for_each_port(main, second, shell, daemon):
    web = main.service(tcp(80), udp(53), annotations={"kindlb.dev/host-ports": "80:18080"})
    empty = second.service(name="a-much-longer-name-than-the-other", app="nothing")
    reported_reachable(shell, web)
    wait_for(lambda: shell.status_of(empty)["reason"] == "NoEndpoints", "its reason")
    host.http(web.address())

    first, continued, other = table(shell, "-o", "wide")

    assert [first[name] for name in ("NAME", "URL", "ADDRESS", "STATE")] == [
        f"svc/main/default/{web.name}",
        f"http://{web.address()}",
        web.address(),
        "ready",
    ]
    assert {(row["PORT"], row["CONNECTIONS"], row["ALSO AT"]) for row in (first, continued)} == {
        ("80/tcp", "1", "127.0.0.1:18080"),
        ("53/udp", "0", "-"),
    }
    assert (first["BACKENDS"], other["BACKENDS"]) == ("2 pods", "0 pods")
    assert (other["NAME"], other["STATE"]) == (f"svc/second/default/{empty.name}", "failing")
    for flag in "--cluster=main", "--context=kind-main":
        assert table(shell, flag) == [{name: first[name] for name in ("NAME", "URL", "STATE")}]
    assert shell.succeed("status").output.startswith(f"failing: {other['NAME']}\n")


def test_a_name_shows_each_backends_health_and_share(main, shell, daemon):
    main.service()
    service = main.service(**POD)
    address = reported_reachable(shell, service)["addresses"][0]
    answered = Counter(host.http(address).pod for _ in range(20))

    rows = {row["BACKEND"].split()[0]: row for row in table(shell, service.name)}

    assert {pod: (row["CONNS"], row["SHARE"], row["HEALTH"]) for pod, row in rows.items()} == {
        pod.name: (str(answered[pod.name]), f"{answered[pod.name] * 5}%", "healthy")
        for pod in main.backends
    }
    listed = json.loads(shell.succeed("status", service.name, "-o", "json").output)
    assert [it["name"] for it in listed["services"]] == [service.name]

    stuck = manifests.pod(manifests.unique("stuck"), manifests.SHARED_APP)
    stuck["spec"]["readinessGates"] = [{"conditionType": "lab.local/never"}]
    main.create(stuck)
    wait_for(lambda: "2 of 3 pods" in shell.succeed("status", service.name).output, "the new pod")
    row = f"{stuck['metadata']['name']} - - - the pod is not ready"
    assert row in shell.succeed("status", service.name).unwrapped


def test_a_watch_shows_each_change(main, launcher, shell, daemon):
    name = manifests.unique("watched")
    watch = launcher.spawn("status", name, "--watch", "-o", "wide").wait_for_log("is named")

    address = main.service(name=name).reachable()

    wait_for(lambda: "  ready  " in watch.output(), "the Service")
    assert f"pid {daemon.process.pid}, in the foreground, no flags" in watch.output()
    host.http(address)
    wait_for(lambda: "100%" in watch.output(), "the connection")


def test_a_pending_service_is_listed_with_the_cause(main, shell, daemon):
    service = main.service(annotations={"kindlb.dev/ips": "192.0.2.1"})

    wait_for(lambda: shell.status_of(service)["reason"] == "AllocationFailed", "its reason")

    item = shell.status_of(service)
    assert (item["addresses"], item["reachable"]) == ([], False)
    assert "192.0.2.1" in item["message"]
    assert [(row["URL"], row["STATE"]) for row in table(shell)] == [("-", "pending")]


def test_no_service_is_no_failure(shell, daemon):
    wait_for(lambda: shell.status()["services"] == [], "earlier Services to go")

    assert "no LoadBalancer Service" in shell.succeed("status").output


@pytest.mark.extended
@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_another_user_can_neither_read_nor_stop_it(main, shell, daemon, neighbour):
    service = main.service()
    address = service.reachable()

    status = shell.run("status", user=NEIGHBOURS[neighbour])
    stop = shell.run("stop", user=NEIGHBOURS[neighbour])

    assert (status.code, status.output) == (1, "")
    assert service.name not in status.log
    assert shell.status()["pid"] == daemon.process.pid
    assert host.http(address).node.startswith("main-")
    # A script must not take this for a stop that worked.
    assert stop.code == 1
    assert "sudo" in stop.log
    # Nor for a start after which `url` would work.
    assert shell.run("start", user=NEIGHBOURS[neighbour]).code == 1


def test_the_user_behind_sudo_can_read_and_stop_it(main, shell, daemon):
    service = main.service()
    address = service.address()

    wait_for(
        lambda: shell.status_of(service, user=ENGINE_USER)["addresses"] == [address],
        "status to catch up",
    )
    shell.succeed("stop", user=ENGINE_USER)

    assert daemon.wait() == 0


@pytest.mark.parametrize("kind", USERS)
def test_connections_are_counted_per_port(main, launcher, shell, kind):
    launcher.serve("--forwarder", kind, user=USERS[kind])
    service = main.service(tcp(80), tcp(81, OTHER_HTTP), udp(53), **DUAL_STACK)
    four, six = service.reachable("IPv4"), service.address("IPv6")

    def counts():
        ports = shell.status_of(service, user=USERS[kind])["ports"]
        return {port["port"]: port["connections"] for port in ports}

    assert counts() == {80: 0, 81: 0, 53: 0}
    for address in four, four, six:
        host.http(address)
    with host.http_session(four, 81) as session:
        session.request()
        session.request()
    host.datagrams(four, 53, b"repeat 3", replies=3)
    assert counts() == {80: 3, 81: 1, 53: 1}

    service.patch(ports=[*service.get()["spec"]["ports"], tcp(82)])

    def are_kept():
        assert counts() == {80: 3, 81: 1, 53: 1, 82: 0}

    eventually(are_kept)
