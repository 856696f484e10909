"""`doctor` where nothing is wrong, and what it leaves alone."""

import re
from pathlib import Path

import pytest

from harness import engine, snapshot
from harness.daemon import ENGINE_USER
from harness.forwarders import USERS
from harness.manifests import DUAL_STACK, tcp, udp
from harness.specs import LOCAL, PASSTHROUGH

from .support import doctor

MACHINE_HOPS = ["engine", "privileges", "kernel", "forwarding", "routes", "provider"]
SERVICE_HOPS = ["service", "endpoints", "nodeport", "rules", "address"]
ALL_HOPS = [*MACHINE_HOPS, "api-server", "api-server", *SERVICE_HOPS]


def test_it_prints_a_summary_and_with_all_each_hop_in_order(main, shell, daemon):
    address = main.service().reachable()

    (summary,) = shell.succeed("doctor").output.splitlines()
    result = shell.succeed("doctor", "--all")

    assert summary.startswith(f"nothing is wrong: {len(ALL_HOPS)} passed")
    assert re.findall(r"^ok +(\S+)", result.output, re.MULTILINE) == ALL_HOPS
    assert f"{address}:80" in result.output
    assert result.log == ""


def test_every_kind_of_service_passes_also_for_the_user_behind_sudo(main, second, shell, daemon):
    services = [
        main.service(tcp(80), udp(53), **DUAL_STACK),
        main.service(**LOCAL),
        second.service(tcp(80), udp(53), **PASSTHROUGH),
    ]
    for service in services:
        service.reachable()

    assert doctor.passes(shell).count("address") == len(services)
    assert doctor.passes(shell, user=ENGINE_USER).count("address") == len(services)


def test_a_named_service_is_not_blamed_for_another(main, shell, daemon):
    healthy, broken = main.service(), main.service(app="nothing")
    healthy.reachable()
    broken.address()

    assert doctor.passes(shell, f"default/{healthy.name}") == ALL_HOPS

    result = shell.run("doctor")
    assert result.code == 1
    assert re.match(rf"FAIL +endpoints .*{broken.name}(.*\n)+ +help: ", result.output)
    assert max(map(len, result.output.splitlines())) <= 80
    assert "address" not in doctor.passes(shell, "-n", "kube-system")
    assert "address" not in doctor.passes(shell, "--context", "kind-second")
    doctor.blames("endpoints", shell, "-n", "default", "--context", "kind-main", broken.name)


@pytest.mark.parametrize("kind", USERS)
def test_it_passes_without_a_daemon_while_the_kernel_forwards(main, launcher, shell, kind):
    kindlb = launcher.serve("--keep-on-exit", "--forwarder", kind, user=USERS[kind])
    main.service(**DUAL_STACK).reachable()
    assert doctor.passes(shell, user=USERS[kind])[-5:] == SERVICE_HOPS
    assert kindlb.stop() == 0
    before = everything(main)

    assert doctor.passes(shell, user=USERS[kind])[-5:] == SERVICE_HOPS

    assert everything(main) == before


def test_it_changes_nothing_where_a_daemon_would(main, shell, idle):
    assert doctor.passes(shell) == ["engine", "daemon", *MACHINE_HOPS[1:], *["api-server"] * 2]
    service = main.service(annotations={"kindlb.dev/typo": "yes"})
    main.service()
    before = everything(main)

    doctor.blames("service", shell)

    assert everything(main) == before
    assert service.events() == []


def everything(cluster):
    return {
        "network": snapshot.take(),
        "containers": engine.containers(),
        "services": cluster.api.list("services"),
        "files": sorted([*Path("/run").glob("kindlb/*"), *Path("/run/user").rglob("*")]),
    }
