"""Jobs that share an engine, each with `start --cluster X` and `stop --cluster X`."""

import pytest

from harness import engine, snapshot
from harness.clients import host
from harness.daemon import ENGINE_USER
from harness.forwarders import USERS
from harness.observe import answers, helpers
from harness.wait import wait_for

from .support import doctor
from .support.shell import SUDO, Result, quoted

pytestmark = pytest.mark.usefixtures("idle")


def at_once(launcher, *lines, **options):
    jobs = [launcher.spawn(*line.split(), **options) for line in lines]
    results = [Result.of(job) for job in jobs]
    assert [result.code for result in results] == [0] * len(lines), results


def served(shell):
    return [cluster["name"] for cluster in shell.status()["clusters"]]


def assert_withdrawn(service):
    assert (service.ingress(), service.finalizers()) == ([], [])


@pytest.mark.parametrize("kind", USERS)
def test_one_jobs_stop_spares_the_other_and_the_last_leaves_nothing(
    main, second, launcher, shell, kind
):
    shell, before = shell.at(user=USERS[kind]), snapshot.take()
    ours, theirs = main.service(), second.service()

    at_once(launcher, "start --cluster main", "start --cluster second", user=USERS[kind])

    assert served(shell) == ["main", "second"]
    address, other = ours.reachable(), theirs.reachable()
    assert host.http(address).node.startswith("main-")
    with host.http_session(other) as session:
        session.request()
        assert "cluster main: released" in shell.succeed("stop", "--cluster", "main").output
        assert_withdrawn(ours)
        assert not answers(host.http, address)
        assert session.request().node == host.http(other).node == second.nodes[0].name
    assert "--cluster=second" in shell.status()["flags"]

    assert "has stopped" in shell.succeed("stop", "--cluster", "second").output

    assert_withdrawn(theirs)
    assert (shell.background_daemons(), helpers()) == (set(), [])
    wait_for(lambda: not engine.containers("label=kindlb.dev/role"), "the lock to go")
    snapshot.wait_until_same(before)


def test_starts_and_stops_at_the_same_moment(main, second, launcher, shell):
    services = {"main": main.service(), "second": second.service()}
    shell.succeed("start", "--cluster", "main")

    for leaving, coming in [("main", "second"), ("second", "main")] * 2:
        services[leaving].reachable()
        at_once(launcher, f"stop --cluster {leaving}", f"start --cluster {coming}")
        assert served(shell) == [coming]
        assert_withdrawn(services[leaving])

    shell.succeed("start", "--cluster", "second")
    assert all(host.http(service.reachable()) for service in services.values())
    at_once(launcher, "stop --cluster main", "stop --cluster second")
    assert shell.background_daemons() == set()
    for service in services.values():
        assert_withdrawn(service)


def test_jobs_that_start_before_their_clusters_exist_share_one_daemon(launcher, shell):
    at_once(launcher, *(f"start --cluster job-{number}" for number in range(4)))

    assert len(shell.background_daemons()) == 1
    (flag,) = shell.status()["flags"]
    assert sorted(flag.removeprefix("--cluster=").split(",")) == [f"job-{n}" for n in range(4)]
    assert "it was not served" in shell.succeed("stop", "--cluster", "job-9").output
    assert "use `--cluster main`" in shell.succeed("start", "--cluster", "kind-main").output
    assert shell.run("stop", "--cluster", "").code == 2
    assert len(shell.background_daemons()) == 1


def test_a_daemon_for_every_cluster_outlives_a_job(main, shell):
    service = main.service()
    shell.succeed("start")
    shell.succeed("start", "--cluster", "main")
    address = service.reachable()
    assert served(shell) == ["main", "second"]

    shell.succeed("--cluster", "main", "stop")

    assert served(shell) == ["second"]
    assert_withdrawn(service)
    doctor.passes(shell)
    shell.follow(shell.run("status", "--cluster", "main").log, "kindlb start")
    assert service.reachable() == address


def test_a_start_with_other_flags_names_them_and_a_restart_that_spares_the_first_job(shell):
    flags = ["--cluster", "main", "--mode", "pod"]
    shell.succeed("start", *flags)
    pid = shell.status()["pid"]
    shell.succeed("start", *flags)
    assert "serves only main" in shell.succeed("start").log

    refused = shell.run(
        "start", "--cluster", "second", "--mode", "POD", "--class", "example.com/lb"
    )

    assert (refused.code, refused.output) == (1, "")
    assert "without `--class=example.com/lb`" in refused.log
    assert (shell.status()["pid"], served(shell)) == (pid, ["main"])
    shell.follow(refused.log, "sudo kindlb restart")
    assert shell.status()["flags"] == [
        "--class=default,example.com/lb",
        "--cluster=main,second",
        "--mode=pod",
    ]


def test_sudo_start_does_not_pass_an_unprivileged_daemon_off_as_its_own(main, shell):
    service, with_sudo = main.service(), shell.at(**SUDO)
    shell.succeed("start", user=ENGINE_USER)
    address = service.reachable()

    refused = with_sudo.run("start")

    assert refused.code == 1
    assert "without root" in refused.log
    assert quoted(refused.log, "sudo kindlb") == "sudo kindlb restart"
    with_sudo.succeed("restart")
    assert shell.status()["networks"][0]["forwarder"] == "host"
    assert host.http(address).node.startswith("main-")
    # The other way round, the new one could not even remove what the old one has made.
    assert "sudo" in shell.run("restart", user=ENGINE_USER).log
    assert shell.status()["networks"][0]["forwarder"] == "host"
