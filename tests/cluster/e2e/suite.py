"""Runs the tests of tests/kubernetes, as netns/recipes/e2e builds them, and reads their reports."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_address

from harness import lab
from harness.commands import run

GROUP = "LoadBalancers"
# A rolling update takes eleven minutes. Ginkgo enforces this limit, and then cleans up and reports.
SECONDS = 1500
CLEANUP_SECONDS = 300
LINES_SHOWN = 40
FAILURE = re.compile(r"\[(FAILED|TIMEDOUT|PANICKED)]")

# The tests run as a user of their own, so that a routing rule can give them their source address.
CLIENT_UID = 4243
CLIENT_ADDRESS = "198.51.100.7"


@cache
def folder():
    """Fails with the remedy if the part is not built, since a lab cannot fetch it."""
    return lab.built("e2e")


@contextmanager
def client_outside(network):
    """Upstream takes any address in the nodes' /16, even the gateway, for a masqueraded client."""
    subnet = network.subnet()
    assert ip_address(CLIENT_ADDRESS) not in subnet
    table, uids = ["table", CLIENT_UID], f"{CLIENT_UID}-{CLIENT_UID}"
    changes = {
        "address": [CLIENT_ADDRESS, "dev", "lo"],
        "route": [subnet, "dev", network.bridge(), "src", CLIENT_ADDRESS, *table],
        # Only for the look-up that picks a source address. kindlb's rules route the packets.
        "rule": ["priority", 1, "from", "0.0.0.0/32", "uidrange", uids, *table],
    }
    with ExitStack() as stack:
        for kind, words in changes.items():
            run("ip", kind, "add", *words)
            stack.callback(run, "ip", kind, "delete", *words)
        yield


def _selected(report):
    """A report also lists the tests that the focus left out."""
    (suite,) = json.loads(report.read_text())
    specs = [spec for spec in suite["SpecReports"] if spec["LeafNodeType"] == "It"]
    return [spec for spec in specs if spec["State"] != "skipped" or "Failure" in spec]


def titles(directory):
    """Of all the tests of load balancers that upstream has."""
    report = directory / "report.json"
    flags = [f"--ginkgo.focus={GROUP}", f"--ginkgo.json-report={report}"]
    run(folder() / "e2e", "--ginkgo.dry-run", *flags)
    return [re.sub(r" \[\w+\]", "", spec["LeafNodeText"]) for spec in _selected(report)]


@dataclass(frozen=True)
class Outcome:
    # Ginkgo's word, such as "passed", "skipped", "failed" or "timedout".
    state: str
    reason: str


class Process:
    """One test. Its output and its report go to `directory`."""

    def __init__(self, title, cluster, directory):
        self._log, self._report = directory / "output.log", directory / "report.json"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        kubeconfig = shutil.copy(cluster.kubeconfig, directory)
        for path in directory, kubeconfig:
            os.chown(path, CLIENT_UID, CLIENT_UID)
        command = [
            folder() / "e2e",
            f"--kubeconfig={kubeconfig}",
            f"--ginkgo.focus={GROUP}.* {re.escape(title)}",
            f"--ginkgo.json-report={self._report}",
            f"--ginkgo.timeout={SECONDS}s",
            "--ginkgo.v",
            "--ginkgo.no-color",
            "--ginkgo.silence-skips",
        ]
        with self._log.open("w") as output:
            self._process = subprocess.Popen(
                command,
                env={"PATH": os.environ["PATH"], "HOME": str(directory)},
                cwd=directory,
                user=CLIENT_UID,
                group=CLIENT_UID,
                extra_groups=[],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def outcome(self):
        """Waits for it. Fails if anything went wrong besides the test's own verdict."""
        status = self._process.wait(SECONDS + CLEANUP_SECONDS)
        assert self._report.exists(), f"it exited {status} without a report\n{self.excerpt()}"
        specs = _selected(self._report)
        assert len(specs) == 1, f"{len(specs)} tests ran, not one\n{self.excerpt()}"
        (spec,) = specs
        outcome = Outcome(spec["State"], spec.get("Failure", {}).get("Message", ""))
        assert not spec.get("AdditionalFailures"), f"{outcome}, and more failed\n{self.excerpt()}"
        if outcome.state in ("passed", "skipped"):
            assert status == 0, f"{outcome}, but it exited {status}\n{self.excerpt()}"
        return outcome

    def excerpt(self):
        """The output up to the first failure, or else its end."""
        lines = self._log.read_text(errors="replace").splitlines()
        failures = (number for number, line in enumerate(lines, 1) if FAILURE.search(line))
        return "\n".join([f"from {self._log}:", *lines[: next(failures, None)][-LINES_SHOWN:]])

    def end(self):
        self._process.kill()
        self._process.wait()
