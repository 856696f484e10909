"""A script that has waited for its pods connects once, while kube-proxy still lags behind."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness.clients import host
from harness.specs import LOCAL, PASSTHROUGH
from harness.wait import wait_for

from .support.faults import blocked_port

pytestmark = pytest.mark.usefixtures("kindlb")

# A SYN is sent again after 1, 3 and 7 seconds.
PATIENCE = 20


def without_pods(main, selection, **options):
    service = main.service(selector=selection.selector, **options)
    wait_for(lambda: service.condition().get("reason") == "NoEndpoints", "its condition")
    with pytest.raises(ConnectionRefusedError):
        host.http(service.address())
    return service


def make_ready(service, selection, pod):
    selection.choose(pod)
    wait_for(lambda: service.condition()["reason"] != "NoEndpoints", "kindlb to see the endpoint")


def test_a_connection_waits_while_the_node_ports_refuse_it(main, selection):
    service, pod = without_pods(main, selection), main.backends[0]
    address = service.address()

    with ThreadPoolExecutor() as threads, ExitStack() as lag:
        for node in main.workers:
            lag.enter_context(blocked_port(node, service.node_port()))
        make_ready(service, selection, pod)
        first = threads.submit(host.http, address, timeout=PATIENCE)
        with pytest.raises(TimeoutError):
            host.http(address, timeout=0.2)
        lag.close()

        assert first.result().pod == pod.name


@pytest.mark.parametrize(
    "options", [{}, LOCAL, LOCAL | PASSTHROUGH], ids=["cluster", "local", "passthrough"]
)
def test_the_first_connection_after_the_first_endpoint_succeeds(main, selection, options):
    service, pod = without_pods(main, selection, **options), main.backends[0]
    address = service.address()

    make_ready(service, selection, pod)

    assert host.http(address, timeout=PATIENCE).pod == pod.name
