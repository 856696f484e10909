"""A rolling update loses no connection."""

from contextlib import ExitStack

import pytest

from harness import manifests
from harness.pod import Pod
from harness.specs import CLUSTER, LOCAL, PASSTHROUGH, POD
from harness.wait import wait_for

from .support.flows import ConnectionStream

VARIANTS = {
    "Cluster": CLUSTER,
    "Local": LOCAL,
    "Cluster, passthrough": CLUSTER | PASSTHROUGH,
    "Local, passthrough": LOCAL | PASSTHROUGH,
    "pod": POD,
}
# Never waited out: the test ends a pod as soon as it has drained.
DRAIN_SECONDS = 300
POD_START_SECONDS = 180


def daemon_set(app):
    manifest = manifests.deployment(app, drain_seconds=DRAIN_SECONDS)
    del manifest["spec"]["replicas"]
    return manifest | {"kind": "DaemonSet"}


def wait_for_traffic(streams, test, what):
    def holds():
        return all(stream.failures or test(stream.recent_pods()) for stream in streams.values())

    wait_for(holds, what, timeout=POD_START_SECONDS)
    assert {name: stream.failures for name, stream in streams.items() if stream.failures} == {}


@pytest.mark.extended
def test_a_rolling_update_loses_no_connection(kindlb, main):
    app = manifests.unique("rolled")
    main.create(daemon_set(app))
    services = {name: main.service(app=app, **variant) for name, variant in VARIANTS.items()}

    def pods(terminating):
        listed = [pod["metadata"] for pod in main.api.list("pods", labelSelector=f"app={app}")]
        return {pod["name"] for pod in listed if ("deletionTimestamp" in pod) == terminating}

    with ExitStack() as stack:
        addresses = {name: service.reachable() for name, service in services.items()}
        streams = {name: stack.enter_context(ConnectionStream(a)) for name, a in addresses.items()}
        wait_for_traffic(streams, lambda seen: len(seen) == 2, "both pods to get traffic")
        old = pods(terminating=False)

        # The new pods need no time to drain, so they do not linger after the test.
        template = {"spec": {"terminationGracePeriodSeconds": 1}}
        main.api.patch("daemonsets", app, {"spec": {"template": template}})
        left = set(old)
        while left:
            leaving = wait_for(
                lambda: pods(terminating=True) & left, "a pod to terminate", POD_START_SECONDS
            )
            pod = min(leaving)
            wait_for_traffic(streams, lambda seen, pod=pod: pod not in seen, f"{pod} to drain")
            Pod(main.api, pod).end()
            left.remove(pod)

        wait_for_traffic(
            streams, lambda seen: len(seen) == 2 and not seen & old, "both new pods to get traffic"
        )
