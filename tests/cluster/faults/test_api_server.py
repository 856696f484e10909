"""An API server hangs, restarts or expires its watches, and the load balancers stay."""

import os
import signal
import time

import pytest

from harness import snapshot
from harness.daemon import MARKED_ROOT
from harness.forwarders import container_forwarder
from harness.manifests import tcp
from harness.observe import helpers
from harness.wait import wait_for

from .support import watch_proxy
from .support.processes import api_server_pid, frozen, wait_for_api_server
from .support.recoveries import Recovery
from .support.rig import NOTICED, addresses_of, newcomer, node_modes, web
from .support.traffic import Traffic


def test_a_restart_costs_no_traffic(rig, main, second):
    rig.serve()

    with Traffic(addresses_of(*node_modes(second))) as traffic:
        os.kill(api_server_pid(second), signal.SIGKILL)
        web(main).reachable()
        wait_for_api_server(second)
        rig.loses_nothing("API server restarts", traffic)

        assert second.service(app="nobody").address()
    # kube-proxy and the controllers back off for up to a minute, which the next test must not meet.
    second.wait_until_serving()


def test_a_hang_is_noticed_and_costs_no_traffic(rig, main, second):
    kindlb = rig.serve()
    losses_before = kindlb.log().count("lost its API server")

    with Traffic(addresses_of(*node_modes(second))) as traffic:
        with frozen(api_server_pid(second)):
            web(main).reachable()
            wait_for(
                lambda: kindlb.log().count("lost its API server") > losses_before,
                "a request to run into its deadline",
            )
        newcomer(second)
        rig.loses_nothing("API server hangs, then a new Service", traffic)


@pytest.mark.essential
def test_an_expired_watch_is_followed_by_a_new_listing(rig, second):
    with watch_proxy.intercepting(second) as proxy:
        rig.serve(user=MARKED_ROOT)
        kept, changed, deleted = web(second), web(second), web(second)
        addresses_of(changed, deleted)

        with Traffic(addresses_of(kept)) as traffic:
            with proxy.expiring():
                changed.patch(ports=[tcp(81)])
                second.api.delete("services", deleted.name)
                traffic.wait_until_steady()
                assert deleted.finalizers(), "kindlb has heard of it in another way"
            rig.loses_nothing("watches expire", traffic)
        assert rig.kindlb.stop() == 0


@container_forwarder
def test_a_clean_stop_does_not_wait_for_a_server_that_hangs(rig, main, second, measured):
    kindlb = rig.serve()
    answering, unheard = web(main), web(second)
    addresses = addresses_of(answering, unheard)

    with frozen(api_server_pid(second)):
        asked = time.monotonic()
        assert kindlb.stop() == 0
        took = time.monotonic() - asked

    measured.append(Recovery("clean stop while an API server hangs", rig.forwarder, 0, took, 0, 0))
    assert took < NOTICED
    assert "cluster second: its Services keep their status" in kindlb.log()
    assert answering.ingress() == []
    assert not any(map(snapshot.mentions, addresses))
    assert helpers("forwarder", main.network.name) == []

    assert rig.launcher.spawn("cleanup").wait() == 0
    assert (unheard.ingress(), unheard.finalizers()) == ([], [])
