"""`tap`, and the requests that `status` counts for each pod."""

import json
import subprocess
from collections import Counter

from harness.daemon import STRANGER
from harness.ingress import path, rule
from harness.wait import DEADLINE, wait_for
from ingress.support.objects import listed
from ingress.support.web import Browser


def lines(tap, count):
    wait_for(lambda: tap.output().count("\n") >= count, f"{count} lines")
    return tap.output().splitlines()


def test_each_request_gets_a_line_until_the_daemon_stops(main, launcher, shell):
    daemon = launcher.serve()
    service, empty = main.service(), main.service(app="absent", type="ClusterIP")
    ingress = main.ingress(rule("tap.test", path("/ok", service.name), path("/empty", empty.name)))
    main.ingress(rule("other.test", path("/", service.name))).address()
    browser, pods = Browser(ingress.address()), {pod.name for pod in main.backends}
    for url in "http://tap.test/ok", "http://other.test/":
        browser.wait_for_status(200, url)

    def answered():
        endpoints = listed(shell, "ingresses", ingress)["endpoints"]
        return Counter({own["endpoint"].split()[0]: own["requests"] for own in endpoints})

    before = answered()
    flags = [ingress.name], ["tap.test", "--headers", "-o", "json"], ["--status", "5XX"]
    taps = [launcher.spawn("tap", *own).wait_for_log("tapping") for own in flags]
    as_text, as_json, of_errors = taps

    browser.get("http://other.test/")
    browser.get("http://tap.test/ok?token=hunter2", {"Authorization": "Bearer hunter2"})
    browser.get("http://tap.test/lost")
    browser.get("http://tap.test/empty")

    served, lost, failed = lines(as_text, 3)
    pod = served.split()[-1]
    assert pod in pods
    assert served.split()[1:] == [
        "200",
        served.split()[2],
        "GET",
        "tap.test/ok?token=***",
        "->",
        pod,
    ]
    assert (lost.split()[1], "-> kindlb: " in lost) == ("404", True)
    assert (failed.split()[1], empty.name in failed) == ("503", True)
    assert [line.split()[1:] for line in lines(of_errors, 1)] == [failed.split()[1:]]
    request = json.loads(lines(as_json, 3)[0])
    assert [(own["pod"], own["status"]) for own in request["attempts"]] == [(pod, 200)]
    assert {"name": "authorization", "value": "Bearer ***"} in request["requestHeaders"]
    assert "hunter2" not in as_json.output()
    assert answered() - before == {pod: 1}

    refused = shell.run("tap", f"svc/{service.name}")
    assert (refused.code, "the kernel" in refused.log, "kindlb top" in refused.log) == (
        1,
        True,
        True,
    )
    stranger = shell.run("tap", user=STRANGER)
    assert (stranger.code, stranger.output, "tapping" in stranger.log) == (1, "", False)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([launcher.binary, "tap"], env={}, **pipes) as piped:
        try:
            piped.stderr.readline()
            piped.stdout.close()
            browser.get("http://tap.test/ok")
            assert (piped.wait(DEADLINE), piped.stderr.read()) == (0, b"")
        finally:
            piped.kill()

    daemon.stop()
    assert [(tap.wait(), "has stopped" in tap.log()) for tap in taps] == [(1, True)] * 3
