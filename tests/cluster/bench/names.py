"""What `--dns` and the certificates of kindlb's authority cost, among 1,000 wildcard hosts.

- A query goes to kindlb's DNS server from this machine, over UDP.
- A new name is asked of CoreDNS from a pod, before and after its Ingress is written, until twelve
  answers in a row have it.
- A host's first handshake, for which a certificate is issued, is set against its second.
"""

import itertools
import socket
import ssl
import time

from cli.support.shell import Shell
from harness import ingress
from harness.clients import host
from harness.cluster import TEST_LABEL
from names.support.dns import CoreDns, query
from names.support.hosts import private_hosts

from .creating import in_parallel
from .figures import Figure, Target
from .observe import PATIENCE, milliseconds_since

HOSTS, RUNS = 1000, 20


def names(stage):
    stage.clear()
    shell, backend = Shell(stage.launcher), stage.gateways.pods()

    def create(api, number):
        rule = ingress.rule(f"*.app{number}.test", ingress.path("/", backend.name))
        manifest = ingress.manifest(rule, name=f"i{number}")
        manifest["metadata"]["labels"] = {TEST_LABEL: "test"}
        return ingress.Ingress(api, api.create(manifest))

    def until_a_pod_resolves(coredns, number, address):
        assert coredns.lookup(f"a.app{number}.test") == []
        start = time.monotonic()
        create(stage.cluster.api, number)
        coredns.wait_for(f"a.app{number}.test", address)
        return milliseconds_since(start)

    in_parallel(stage.cluster.api, HOSTS, create)
    with private_hosts() as hosts:
        stage.launcher.serve("--forwarder=host", "--dns", wrapper=hosts.wrapper)
        assert stage.launcher.spawn("wait", f"--timeout={PATIENCE}s").process.wait(PATIENCE) == 0
        stage.wait_until_quiet()
        server, port = shell.status()["dns"].split(":")
        (address,) = query(host, (server, int(port)), "a.app0.test")[1]
        subject = f"{HOSTS:,} wildcard hosts"

        times = [_timed(query, host, (server, int(port)), f"a.app{n}.test") for n in range(RUNS)]
        yield Figure("a DNS query", "ms", subject, times)

        coredns, numbers = CoreDns(stage.cluster, stage.pods[0]), range(HOSTS, HOSTS + RUNS)
        coredns.wait_for("a.app0.test", address)
        with coredns.checking_over_tcp():
            times = [until_a_pod_resolves(coredns, number, address) for number in numbers]
        yield Figure("a new name, in a pod", "ms", subject, times, target=Target(most=2000))

        context = ssl.create_default_context(cadata=shell.succeed("ca").output)
        figure = Figure("a handshake with a new certificate", "ms", subject, against="the next")
        for number, times in itertools.product(range(RUNS), [figure.values, figure.reference]):
            times.append(_timed(_handshake, context, address, f"a.app{number}.test"))
        yield figure
        stage.launcher.stop_all()


def _timed(action, *arguments):
    start = time.monotonic()
    action(*arguments)
    return milliseconds_since(start)


def _handshake(context, address, name):
    with socket.create_connection((address, 443), timeout=5) as stream:
        context.wrap_socket(stream, server_hostname=name).close()
