"""kindlb's Gateway and its peers, side by side before the same pods.

All four run at once, and are loaded in turn. Each is confined to the first core and has one worker;
for kindlb that confines the whole process. --cores gives each more cores, and as many workers.
kindlb has its defaults, under the host forwarder. Unlike the others it issues a session ticket,
which the client has to read.

The peers run in kindlb's network namespace and listen on the network's gateway address, each behind
one DNAT rule. They reach the pods by plain routes through the nodes, whereas kindlb's connections
pass a second DNAT and are routed by mark. So their path is a little cheaper, and far cheaper than
that of cloud-provider-kind's Envoy, which is in a container and dials ClusterIPs.
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.support.certificates import Certificate
from gateway.support.objects import listener, rule
from harness.wait import DEADLINE, eventually

from . import lanes, proxy_peers
from .gateways import Asker
from .observe import wait_for_endpoints
from .servers import SERVERS
from .traffic import ENVOY, HAPROXY

GATEWAY, TRAEFIK = "kindlb's Gateway", "Traefik"
PEERS = {ENVOY: proxy_peers.envoy, HAPROXY: proxy_peers.haproxy, TRAEFIK: proxy_peers.traefik}
HOSTNAME = "bench.test"
# Clients dial a port from the first number on, and a rule sends them to one that is this far above.
FIRST_PORT, BEHIND = 23_000, 100


@dataclass(frozen=True)
class Proxy:
    pid: int
    address: str
    http: int = 80
    https: int = 443


def confined(stage):
    """What runs a proxy on its cores, which are the first. The pods have the last."""
    cores = sorted(os.sched_getaffinity(0))[: stage.cores]
    return shutil.which("taskset"), "--cpu-list", ",".join(map(str, cores))


def as_client(stage):
    """What runs a client on the next core, which on two cores is the pods'."""
    cores = sorted(os.sched_getaffinity(0))
    return "taskset", "--cpu-list", str(cores[stage.cores % len(cores)])


def named(stage, measure):
    """So that --merge keeps the figures of other --cores apart."""
    return measure if stage.cores == 1 else f"{measure}, on {stage.cores} cores"


@contextmanager
def certificate():
    with tempfile.TemporaryDirectory() as folder:
        yield Certificate(Path(folder), HOSTNAME)


def gateway(stage, kindlb, identity=None):
    """One Gateway with one route to the pods, once it answers. With a certificate it has HTTPS."""
    api, listeners = stage.gateways, [listener()]
    if identity:
        secret = api.make("Secret", **identity.secret())
        listeners.append(listener("HTTPS", 443, tls={"certificateRefs": [{"name": secret.name}]}))
    backend, made = api.pods(), api.gateway(*listeners)
    api.route(made, rule(backend))
    return _ready(stage, Proxy(kindlb.process.pid, made.programmed()), identity)


@contextmanager
def side_by_side(stage):
    """Gives each proxy by its name."""
    kindlb = stage.serve_gateways(wrapper=confined(stage))
    with ExitStack() as stack:
        identity = stack.enter_context(certificate())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pods = stack.enter_context(lanes.routes_to_pods(stage))
        # kindlb's proxy listens there too.
        address, peers = stage.cluster.network.gateway(), {}
        for lane, (name, configure) in enumerate(PEERS.items(), 1):
            ports = [FIRST_PORT + 2 * lane, FIRST_PORT + 2 * lane + 1]
            targets = [(pod, SERVERS["http"] + lane) for pod in pods]
            behind = [port + BEHIND for port in ports]
            setting = proxy_peers.Setting(folder, stage.cores, address, *behind, identity, targets)
            pid = stack.enter_context(running([*confined(stage), *configure(setting)]))
            peers[name] = Proxy(pid, address, *ports)
        # A Gateway's address is translated to its proxy's socket, so the peers pay for that too.
        rules = [
            f"ip daddr {address} tcp dport {port} dnat ip to {address}:{port + BEHIND}"
            for peer in peers.values()
            for port in (peer.http, peer.https)
        ]
        stack.enter_context(lanes.output_rules(*rules))
        ours = gateway(stage, kindlb, identity)
        for peer in peers.values():
            _ready(stage, peer, identity)
        stage.wait_until_quiet()
        yield {GATEWAY: ours} | peers


def _ready(stage, proxy, identity):
    with Asker(proxy.address, proxy.http) as asker:

        def check():
            status = asker.ask(HOSTNAME, "/")
            assert status == 200, f"{proxy} answers {status}"

        eventually(check)
    wait_for_endpoints(proxy.address, proxy.http, len(stage.pods))
    if identity:
        with eventually(lambda: identity.session(proxy.address, proxy.https)):
            pass
    return proxy


@contextmanager
def running(command):
    """Gives its pid."""
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    try:
        yield process.pid
    finally:
        process.kill()
        process.wait(DEADLINE)
