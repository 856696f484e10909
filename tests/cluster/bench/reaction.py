"""How soon a new Service, or one in a new cluster, is served.

- `publishing`: from the request that creates a Service to its address on a watch, against that
  request's own time.
- `answering`: the first byte through the address, less the first through the same NodePort.
- `pod-answering`: from the request that creates a Service in pod mode to its first byte.
- `new-cluster`: from the first Service that a starting API server accepts.
"""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

from harness import cluster, engine, lab
from harness.api import Api
from harness.wait import eventually

from . import closed_connections, lanes
from .figures import Figure, Target
from .loads import load_test
from .observe import (
    PATIENCE,
    POD_MODE,
    Addresses,
    first_byte,
    milliseconds_since,
    node_port,
    web_service,
)
from .traffic import HOST, POD

NEW_CLUSTERS = 3
LOAD_TEST_SECONDS = 10


def publishing(stage):
    stage.serve("--forwarder=host")
    yield from _publishing(stage, "Service without endpoints created", stage.wait_until_quiet)
    (loaded,) = lanes.web_by_address(stage, 1)["http"]
    with closed_connections.not_lingering(stage):
        load_test(*loaded, LOAD_TEST_SECONDS)
        # One more second of load keeps the table full, and lets the last round's work finish.
        measure = "Service without endpoints created just after a load test"
        yield from _publishing(stage, measure, lambda: load_test(*loaded, 1))


def _publishing(stage, what, before_round):
    api = stage.cluster.api
    figure = Figure(
        f"{what}, to its address", "ms", HOST, against="creating it", target=Target(most=2.5)
    )

    def one_round(_):
        before_round()
        start = time.monotonic()
        created = api.create(web_service(app="absent"))
        figure.reference.append(milliseconds_since(start))
        addresses.of(created)
        figure.values.append(milliseconds_since(start))

    with Addresses(api) as addresses:
        return stage.rounds.repeat(one_round, [figure])


def pod_answering(stage):
    stage.serve("--forwarder=host")
    api = stage.cluster.api
    measure = "Service with ready pods created, to its first byte"
    by_write = Figure(measure, "ms", POD, against="creating it", target=Target(most=8))
    by_node_port = Figure(measure, "ms", POD, against="its NodePort", target=Target(most=1))

    def one_round(_):
        stage.wait_until_quiet()
        start = time.monotonic()
        created = api.create(web_service(annotations=POD_MODE))
        by_write.reference.append(milliseconds_since(start))
        direct = pool.submit(first_byte, stage.node, node_port(created))
        taken = (first_byte(addresses.of(created), 80) - start) * 1000
        by_write.values.append(taken)
        by_node_port.values.append(taken)
        by_node_port.reference.append((direct.result() - start) * 1000)

    with Addresses(api) as addresses, ThreadPoolExecutor(1) as pool:
        return stage.rounds.repeat(one_round, [by_write, by_node_port])


def answering(stage):
    stage.serve("--forwarder=host")
    api = stage.cluster.api
    figure = Figure(
        "Service with ready pods created: first byte, after the NodePort's",
        "ms",
        HOST,
        target=Target(most=50),
    )

    def one_round(_):
        stage.wait_until_quiet()
        created = api.create(web_service())
        direct = pool.submit(first_byte, stage.node, node_port(created))
        balanced = first_byte(addresses.of(created), 80)
        figure.values.append((balanced - direct.result()) * 1000)

    with Addresses(api) as addresses, ThreadPoolExecutor(1) as pool:
        return stage.rounds.repeat(one_round, [figure])


def new_cluster(stage):
    stage.serve("--forwarder=host")
    values = [_first_address() for _ in range(NEW_CLUSTERS)]
    measure = "new cluster's API server takes a Service, to its address"
    return [Figure(measure, "ms", HOST, values, target=Target(most=1000))]


def _first_address():
    """Does not wait for kind, which has yet to start the controllers and the network."""
    try:
        with ThreadPoolExecutor(1) as pool:
            creation = pool.submit(lab.command, "cluster", "plain")
            api = eventually(lambda: _early_api(engine.Container("plain-control-plane")), PATIENCE)
            start, created = _create_when_possible(api)
            with Addresses(api) as addresses:
                addresses.of(created)
            taken = milliseconds_since(start)
            creation.result()
            return taken
    finally:
        cluster.delete("plain")


def _early_api(node):
    config = node.exec("cat", "/etc/kubernetes/admin.conf")
    kubeconfig = lab.state_dir() / "early.kubeconfig"
    kubeconfig.write_text(re.sub("server: .*", f"server: https://{node.address()}:6443", config))
    return Api(kubeconfig)


def _create_when_possible(api):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(OSError, HTTPException):
            created = api.create(web_service())
            return time.monotonic(), created
        time.sleep(0.02)
    raise AssertionError("the API server takes no Service")
