"""Which step of scripts/test runs a test. Each test is in exactly one."""

from . import lab

ALL = ["cluster", "extended", "runtimes", "faults", "promises", "soak", "gateway"]
# Each of these has the tests of engines/ on one real engine.
ENGINES = ["rootless-podman", "rootless-docker", "podman-machine", "wine"]
# These run only when they are named.
NAMED = [*ENGINES, "systemd", "kubernetes", "browsers"]

# A test is in the step of the first of these that its path starts with.
BY_PATH = {
    "boot/": "systemd",
    "browsers/": "browsers",
    "e2e/": "kubernetes",
    "faults/test_soak.py": "soak",
    "faults/": "faults",
    "gateway/test_conformance.py": "gateway",
    "gateway/test_firewall.py": "extended",
    # Also under the container forwarder, whose way back to the proxy is its own.
    "gateway/test_lifecycle.py": "cluster",
    "gateway/test_runtimes.py": "runtimes",
    "ingress/test_cloud_provider_kind.py": "extended",
    "ingress/test_traefik.py": "extended",
    "promises/": "promises",
    "runtimes/": "runtimes",
}


def of(item):
    """None for a combination that does not exist."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if parameters.get("way") == "link" and not parameters["real_engine"].startswith("rootless"):
        return None
    if "real_engine" in parameters:
        return parameters["real_engine"]
    if item.get_closest_marker("essential"):
        return "cluster"
    path = item.path.relative_to(lab.CHECKOUT / "tests/cluster").as_posix()
    for start, step in BY_PATH.items():
        if path.startswith(start):
            return step
    is_extended = item.get_closest_marker("extended") or "container" in parameters.values()
    return "extended" if is_extended else "cluster"
