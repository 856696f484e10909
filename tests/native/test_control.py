"""`start`, `status` and `stop` reach the daemon through its socket, or on Windows its pipe."""

from concurrent.futures import ThreadPoolExecutor

from .support.kindlb import Kindlb, Process, failure, interrupt, kill
from .support.wait import DEADLINE, wait_for


def serve(kindlb: Kindlb) -> Process:
    process = kindlb.spawn("run")
    wait_for(lambda: kindlb.attempt("status").returncode == 0, "the daemon to answer")
    return process


def assert_not_running(kindlb: Kindlb) -> None:
    outcome = kindlb.attempt("status", "-o", "json")
    error, advice = failure(outcome)
    assert ("not running" in error, "kindlb start" in advice, outcome.stdout) == (True, True, "")


def test_start_status_and_stop(kindlb: Kindlb) -> None:
    assert_not_running(kindlb)

    started = kindlb.run("start")

    status = kindlb.status()
    assert f"pid {status['pid']}" in started
    assert status["engine"] == kindlb.engine
    assert status["clusters"] == status["services"] == []

    assert f"pid {status['pid']}" in kindlb.run("stop")
    assert_not_running(kindlb)


def test_a_second_start_finds_the_first(kindlb: Kindlb) -> None:
    kindlb.run("start")
    status = kindlb.status()

    second = kindlb.run("start")

    assert f"already running as pid {status['pid']}" in second
    assert status["log"] in second
    assert kindlb.status()["pid"] == status["pid"]


def test_a_second_stop_is_harmless(kindlb: Kindlb) -> None:
    kindlb.run("start")
    kindlb.run("stop")

    assert kindlb.run("stop") == "kindlb is not running\n"


def test_two_jobs_that_start_at_once_share_one_daemon(kindlb: Kindlb) -> None:
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(kindlb.run, ["start", "start"]))

    assert all(f"pid {kindlb.status()['pid']}" in output for output in outputs)
    kindlb.run("stop")
    assert_not_running(kindlb)


def test_clients_at_the_same_moment_are_all_answered(kindlb: Kindlb) -> None:
    """A named pipe takes one client for each instance, and turns the others away as busy."""
    process = serve(kindlb)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: kindlb.status()["pid"], range(8)))

    assert answers == [process.pid] * 8


def test_start_and_stop_know_a_daemon_in_the_foreground(kindlb: Kindlb) -> None:
    process = serve(kindlb)
    assert f"already running as pid {process.pid}" in kindlb.run("start")

    kindlb.run("stop")

    assert process.wait(DEADLINE) == 0


def test_an_interrupt_ends_a_daemon_in_the_foreground(kindlb: Kindlb) -> None:
    assert interrupt(serve(kindlb)) == 0
    assert_not_running(kindlb)


def test_a_killed_daemon_does_not_hinder_the_next(kindlb: Kindlb) -> None:
    kill(serve(kindlb))
    assert_not_running(kindlb)

    started = kindlb.run("start")

    assert f"pid {kindlb.status()['pid']}" in started
