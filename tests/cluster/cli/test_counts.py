"""The numbers that `status` and the metrics give to people who load-test."""

from collections import Counter
from contextlib import ExitStack

import pytest

from contract.support.flows import UdpFlow
from contract.support.traffic import outcome
from harness.clients import TIMEOUT, assert_refused, host
from harness.forwarders import USERS
from harness.manifests import DUAL_STACK, tcp, udp
from harness.reports import reachable_addresses, wait_until_unreachable
from harness.specs import LOCAL, MODE, MODES, POD, SOURCE_RANGES
from harness.wait import eventually

from .support.monitoring import METRICS, Monitor

PORT_METRICS = {
    "connections": "kindlb_connections_total",
    "served": "kindlb_connections_served_total",
    "refused": "kindlb_connections_refused_total",
    "denied": "kindlb_connections_denied_total",
    "open": "kindlb_open_connections",
}
BACKEND_METRICS = {
    "connections": "kindlb_backend_connections_total",
    "open": "kindlb_backend_open_connections",
}


@pytest.fixture(params=USERS)
def report_on(request, _clusters, launcher, shell):
    # The tests of the metrics keep a daemon with the same flags.
    monitor = Monitor(launcher.shared(METRICS, f"--forwarder={request.param}"))
    return lambda service: Report(shell.status_of(service), monitor.scrape())


class Report:
    """Each method gives what `status` says of a Service, and asserts that the metrics agree."""

    def __init__(self, status, scrape):
        self._status, self._scrape, self._name = status, scrape, status["name"]

    def ports(self):
        ports = {port["port"]: port for port in self._status["ports"]}
        for field, metric in PORT_METRICS.items():
            found = self._scrape.values(metric, by="port", service=self._name)
            assert found == {str(number): port[field] for number, port in ports.items()}, metric
        return ports

    def shares(self, port, field, by):
        """Sums a field of the port's backends for each node or pod."""
        shares, number = Counter(), str(port["port"])
        for backend in port["perBackend"]:
            shares[backend[by]] += backend[field]
            labels = {"service": self._name, "port": number, "backend": backend["address"]}
            found = self._scrape.values(BACKEND_METRICS[field], by=by, **labels)
            assert found == {backend[by]: backend[field]}
        return shares


def totals(port):
    return {field: port[field] for field in PORT_METRICS if port[field]}


def test_served_and_open_connections_are_given_for_each_backend(main, report_on):
    # Under this policy a node passes nothing on, so an answer names the backend that was chosen.
    options = LOCAL | DUAL_STACK
    services = {m: main.service(tcp(80), udp(53), annotations={MODE: m}, **options) for m in MODES}

    for mode, service in services.items():
        by = "pod" if mode == "pod" else "node"
        addresses = reachable_addresses(service)

        def assert_counted(number, made, still_open, service=service, by=by):
            report = report_on(service)
            port = report.ports()[number]
            expected = {"connections": len(made), "served": len(made), "open": len(still_open)}
            assert totals(port) == {field: count for field, count in expected.items() if count}
            for field, answers in ("connections", made), ("open", still_open):
                wanted = Counter(getattr(answer, by) for answer in answers)
                assert report.shares(port, field, by) == wanted
            return port

        # Probes have been sent by now.
        port = eventually(lambda: assert_counted(80, [], []))
        pods = {(pod.node(), pod.name if mode == "pod" else None) for pod in main.backends}
        assert {(backend["node"], backend["pod"]) for backend in port["perBackend"]} == pods

        with ExitStack() as stack:
            # While the sockets are open, no two of them can get the same port.
            flows = [stack.enter_context(UdpFlow(a)).ask(TIMEOUT) for a in addresses * 3]
        eventually(lambda flows=flows: assert_counted(53, flows, flows))

        closed = [host.http(address) for address in addresses * 5]
        with ExitStack() as stack:
            held = [stack.enter_context(host.http_session(a)).request() for a in addresses * 2]
            eventually(lambda made=closed + held, held=held: assert_counted(80, made, held))
        eventually(lambda made=closed + held: assert_counted(80, made, []))


def test_refused_and_denied_connections_are_counted_apart(main, report_on):
    ports = tcp(80), udp(53)
    empty = [main.service(*ports, app="nothing", **mode) for mode in ({}, POD)]
    ranges = {SOURCE_RANGES: "192.0.2.0/24"}
    closed = [main.service(*ports, annotations=ranges | {MODE: m}) for m in ("nodeport", "pod")]

    for service in empty:
        wait_until_unreachable(service, "NoEndpoints")
        for request in host.http, host.http, host.udp:
            assert_refused(request, service.address())

        found = {number: totals(port) for number, port in report_on(service).ports().items()}
        assert found == {80: {"connections": 2, "refused": 2}, 53: {"connections": 1, "refused": 1}}

    for service in closed:
        for request in host.http, host.udp:
            assert outcome(request, service.reachable()) == "silent"

        found = {number: totals(port) for number, port in report_on(service).ports().items()}
        assert found[53] == {"denied": 1}
        # On a busy machine the SYN may have been sent again.
        assert set(found[80]) == {"denied"}
