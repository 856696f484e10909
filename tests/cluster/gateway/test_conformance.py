"""Upstream's conformance suite, unmodified.

Run it in a lab of your own to keep the whole output, which is conformance.log in the lab's folder.

KINDLB_SUITE_PLACE    host (the default), container or desktop
KINDLB_SUITE_CHANNEL  experimental (the default) or standard
KINDLB_SUITE_REPORT   the file for the suite's report, such as $PWD/docs/conformance.yaml
KINDLB_SUITE_TESTS    only these tests, such as HTTPRouteRetry,UDPRoute; no report is written
"""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import cluster, lab, netns
from harness.commands import run
from harness.forwarders import USERS
from harness.imitation import imitated
from harness.observe import choice
from harness.wait import eventually

from .support import suite, upstream

PLACE = os.environ.get("KINDLB_SUITE_PLACE", "host")
CHANNEL = os.environ.get("KINDLB_SUITE_CHANNEL", "experimental")
REPORT = os.environ.get("KINDLB_SUITE_REPORT")
# Names of tests, with commas between them. By default all run.
CHOSEN = {name for name in os.environ.get("KINDLB_SUITE_TESTS", "").split(",") if name}

# Those of v1.7.0 that are not for meshes. Two of them apply only to an implementation that lacks a
# feature, and need no exception: TLSRouteListenerTerminateNotSupported and
# TLSRouteListenerMixedTerminationNotSupported pass without a check if the class claims it.
TESTS = 147


def assert_class_is_ready(own):
    """The suite reads the class's features once, as it starts."""
    found = json.loads(own.kubectl("get", "gatewayclass", suite.CLASS, "--output=json"))
    assert found["spec"]["controllerName"] == suite.CONTROLLER
    assert found["status"].get("supportedFeatures"), f"the class claims nothing: {found['status']}"


def serve(launcher, stack):
    """Starts kindlb, and returns the network namespace of its user."""
    if PLACE in USERS:
        stack.callback(launcher.reset)
        kindlb = launcher.serve("--forwarder", PLACE, user=USERS[PLACE])
        assert choice(kindlb) == (PLACE, "direct")
        return netns.HOST
    side = stack.enter_context(imitated(PLACE)).side()
    stack.callback(launcher.reset)
    assert choice(launcher.serve(**side.place)) == ("container", "tunnel")
    return side.namespace


@pytest.mark.extended
def test_every_test_of_the_suite_passes(launcher, tmp_path):
    report, version = tmp_path / "report.yaml", run(launcher.binary, "--version").split()[1]
    flags = suite.choice_flags(CHOSEN) if CHOSEN else suite.report_flags(report, version)
    # Before the wait for a cluster.
    upstream.folder()
    launcher.stop_all()

    with cluster.temporary("conformance", config="second") as own, ExitStack() as stack:
        upstream.load_images(own)
        upstream.apply_crds(own, CHANNEL)
        namespace = serve(launcher, stack)
        eventually(lambda: assert_class_is_ready(own))

        outcome = suite.run(own, lab.state_dir() / "conformance.log", *flags, namespace=namespace)

    if REPORT and report.exists():
        Path(REPORT).write_text(report.read_text())
    if outcome.status != 0:
        pytest.fail(outcome.explanation(), pytrace=False)
    if skipped := outcome.tests("SKIP"):
        reasons = [outcome.said_by(test).strip() for test in sorted(skipped)]
        pytest.fail("\n".join(reasons), pytrace=False)
    if CHOSEN:
        assert outcome.tests("PASS") == CHOSEN
        return
    assert len(outcome.tests("PASS")) == TESTS
    assert f"gatewayAPIChannel: {CHANNEL}\n" in report.read_text()
    for profile in suite.PROFILES:
        assert f"name: {profile}\n" in report.read_text()
