"""Reading `kindlb doctor -o json`."""

import json
from dataclasses import dataclass

from harness.wait import eventually


@dataclass(frozen=True)
class Check:
    hop: str
    subject: str
    status: str
    detail: str
    help: str | None
    warning: bool


def examine(shell, *arguments, **options):
    """The checks, once it is sure that `ok` and the exit status agree with them."""
    result = shell.run("doctor", "-o", "json", *arguments, **options)
    diagnosis = json.loads(result.output)
    checks = [Check(**check) for check in diagnosis["checks"]]
    is_healthy = all(check.status != "failed" for check in checks)
    assert (diagnosis["ok"], result.code) == (is_healthy, 0 if is_healthy else 1)
    return checks


def by_hop(shell, *arguments, **options):
    """The last check of each hop."""
    return {check.hop: check for check in examine(shell, *arguments, **options)}


def problems(shell, *arguments, **options):
    """The checks that fail or warn."""
    checks = examine(shell, *arguments, **options)
    return [check for check in checks if check.status == "failed" or check.warning]


def blames(hop, shell, *arguments, **options):
    """Asserts that the first check to fail is this hop's and has a remedy, and returns it."""
    checks = examine(shell, *arguments, **options)
    first = next((check for check in checks if check.status == "failed"), None)
    assert first and first.hop == hop, f"expected {hop} to fail first:\n{_listed(checks)}"
    assert first.help, f"no remedy for {first}"
    return first


def passes(shell, *arguments, **options):
    """Asserts that no check fails, and returns the hops that were checked and not skipped."""
    checks = examine(shell, *arguments, **options)
    assert all(check.status != "failed" for check in checks), _listed(checks)
    return [check.hop for check in checks if check.status == "ok"]


def comes_to_pass(hop, shell, *arguments, **options):
    """After a remedy, which may take a moment to work. A skipped hop does not count."""
    assert hop in eventually(lambda: passes(shell, *arguments, **options))


def _listed(checks):
    return "\n".join(map(str, checks))
