"""Kubernetes' own tests of load balancers, unmodified, in each mode under each forwarder.

The selected tests of one combination all start at once, since they mostly wait.
"""

from collections import namedtuple
from contextlib import ExitStack

import pytest

from gateway.support import images
from harness import cluster, lab
from harness.forwarders import USERS
from harness.observe import choice
from harness.specs import MODES

from . import suite

AFFINITY = "session affinity work for LoadBalancer service with"
SWITCH = "be able to switch session affinity for LoadBalancer service with"
UDP_FLOW = "be able to preserve UDP traffic when server pod cycles for a LoadBalancer service on"
ROLLING = "not have connectivity disruption during rolling update with externalTrafficPolicy"

# Upstream's titles, by our short names. The slowest come last, so that they delay no other verdict.
TITLES = {
    "finalizer": "should handle load balancer cleanup finalizer for service",
    "no-node-ports": "should be able to create LoadBalancer Service without NodePort and change it",
    "affinity-cluster": f"should have {AFFINITY} Cluster traffic policy",
    "affinity-local": f"should have {AFFINITY} Local traffic policy",
    "affinity-switch-cluster": f"should {SWITCH} Cluster traffic policy",
    "affinity-switch-local": f"should {SWITCH} Local traffic policy",
    "udp-flow-other-node": f"should {UDP_FLOW} different nodes",
    "udp-flow-same-node": f"should {UDP_FLOW} the same nodes",
    "local-client-address": "should work for type=LoadBalancer",
    "local-from-pods": "should work from pods",
    "local-all-nodes": "should target all nodes with endpoints",
    "local-only-nodes": "should only target nodes with endpoints",
    "change-tcp": "should be able to change the type and ports of a TCP service",
    "change-udp": "should be able to change the type and ports of a UDP service",
    "source-ranges": "should only allow access from service loadbalancer source ranges",
    "rolling-update-cluster": f"should {ROLLING}=Cluster",
    "rolling-update-local": f"should {ROLLING}=Local",
}

PASSED = suite.Outcome("passed", "")
SKIPPED_FOR_PROXY = suite.Outcome("skipped", "LoadBalancer uses 'Proxy' IPMode")
MASQUERADED = suite.Outcome("failed", "Source IP was NOT preserved")

Combination = namedtuple("Combination", ["forwarder", "mode"])
COMBINATIONS = [Combination(forwarder, mode) for forwarder in USERS for mode in MODES]


def expected(name, combination):
    if name in ("local-client-address", "local-from-pods") and combination.mode != "passthrough":
        return SKIPPED_FOR_PROXY
    # The forwarder container masquerades every client, or the replies would bypass it.
    if name == "local-client-address" and combination.forwarder == "container":
        return MASQUERADED
    return PASSED


@pytest.fixture(scope="module")
def own_cluster(_launcher):
    # Before the wait for a cluster.
    suite.folder()
    _launcher.stop_all()
    with cluster.temporary("e2e") as own, suite.client_outside(own.network):
        images.load(own, suite.folder() / "agnhost.tar")
        yield own


@pytest.fixture(scope="module", params=COMBINATIONS, ids="-".join)
def combination(request):
    return request.param


@pytest.fixture(scope="module")
def logs(combination):
    directory = lab.state_dir() / "e2e" / "-".join(combination)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@pytest.fixture(scope="module")
def daemon(_launcher, own_cluster, combination, logs):
    forwarder, mode = combination
    kindlb = _launcher.serve("--forwarder", forwarder, "--mode", mode, user=USERS[forwarder])
    assert choice(kindlb) == (forwarder, "direct")
    yield kindlb
    (logs / "kindlb.log").write_text(kindlb.log())
    has_survived = kindlb.is_running()
    _launcher.end_test(failed=False)
    assert has_survived, f"kindlb exited {kindlb.process.returncode}\n{kindlb.log()}"


@pytest.fixture(scope="module")
def processes(request, daemon, own_cluster, combination, logs):
    selected = [
        it.callspec.params for it in request.session.items if "processes" in it.fixturenames
    ]
    names = [params["name"] for params in selected if params["combination"] == combination]
    with ExitStack() as stack:
        started = {}
        for name in names:
            started[name] = suite.Process(TITLES[name], own_cluster, logs / name)
            stack.callback(started[name].end)
        yield started


def test_no_test_of_upstream_is_left_out(tmp_path):
    assert sorted(suite.titles(tmp_path)) == sorted(TITLES.values())


@pytest.mark.parametrize("name", TITLES)
def test_upstream(processes, combination, name):
    outcome, wanted = processes[name].outcome(), expected(name, combination)

    if outcome != wanted:
        pytest.fail(f"{outcome}, not {wanted}\n{processes[name].excerpt()}", pytrace=False)
    if outcome.state == "skipped":
        pytest.skip(f"it skips itself: {outcome.reason}")
    if outcome.state == "failed":
        pytest.xfail(f"a known limit: {outcome.reason}")
