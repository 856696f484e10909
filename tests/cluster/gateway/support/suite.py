"""Runs the conformance suite of tests/gateway, and reads what it prints."""

import os
import re
import subprocess
from dataclasses import dataclass

from harness import netns

from . import upstream

CLASS, CONTROLLER = "kindlb", "kindlb.dev/gateway"
PROFILES = [f"GATEWAY-{protocol}" for protocol in ("HTTP", "GRPC", "TLS", "TCP", "UDP")]
# In no subnet and no pool.
UNUSABLE_ADDRESS = "203.0.113.9"
SECONDS = 1800
LINES_SHOWN = 15
COMPLAINT = "Error Trace:"

VERDICT = re.compile(r"^ +--- (PASS|FAIL|SKIP): TestConformance/(\w+) \(", re.MULTILINE)
# Tests run side by side, and Go prints such a line whenever another one begins to speak.
SPEAKER = re.compile(r"^=== \w+ +TestConformance/?(\w*).*\n", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str

    def tests(self, verdict):
        """The names of those that are not for meshes, and got "PASS", "FAIL" or "SKIP"."""
        found = VERDICT.findall(self.output)
        return {name for got, name in found if got == verdict and not name.startswith("Mesh")}

    def said_by(self, test):
        _, *parts = SPEAKER.split(self.output.partition("\n--- FAIL: TestConformance ")[0])
        speeches = zip(parts[::2], parts[1::2], strict=True)
        return "".join(text for speaker, text in speeches if speaker == test)

    def explanation(self):
        failed = sorted(self.tests("FAIL"))
        if not failed:
            # It did not get as far as the tests, or ran out of time.
            return _excerpt(self.output, "panic: " if "panic: " in self.output else COMPLAINT)
        reasons = [f"{test}:\n{_excerpt(self.said_by(test), COMPLAINT)}" for test in failed]
        return "\n\n".join([*reasons, f"failed: {' '.join(failed)}"])


def _excerpt(text, mark):
    """The lines around the first that holds the mark, or else the last ones."""
    lines = text.splitlines()
    at = next((number for number, line in enumerate(lines) if mark in line), len(lines))
    return "\n".join(lines[max(at - LINES_SHOWN, 0) : at + LINES_SHOWN])


def choice_flags(tests):
    """The suite's own --run-test takes only one, and ignores what the class claims."""
    return [f"-test.run=^TestConformance$/^({'|'.join(sorted(tests))})$"]


def report_flags(file, version):
    # The suite insists on an address and a contact, and kindlb has published neither.
    names = [
        "--organization=kindlb",
        "--project=kindlb",
        "--url=https://none.invalid",
        "--contact=none",
    ]
    return [f"--report-output={file}", f"--version={version}", *names]


def run(cluster, log, *flags, namespace=netns.HOST):
    """Tests the features that the class claims. It leaves its namespaces and their pods behind."""
    command = [
        upstream.folder() / "bin/conformance",
        "-test.v",
        f"-test.timeout={SECONDS}s",
        # Its tests mostly wait, so the number of processors is the wrong limit.
        "-test.parallel=8",
        f"--gateway-class={CLASS}",
        f"--conformance-profiles={','.join(PROFILES)}",
        # Above the default pool, and below what `specs.free_address` gives.
        f"--usable-address={cluster.network.subnet()[-252]}",
        f"--unusable-address={UNUSABLE_ADDRESS}",
        "--cleanup-base-resources=false",
        *flags,
    ]
    environment = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
    with log.open("w") as output, netns.entered(namespace):
        done = subprocess.run(
            command, env=environment, stdout=output, stderr=output, timeout=SECONDS + 60
        )
    return Outcome(done.returncode, log.read_text(errors="replace"))
