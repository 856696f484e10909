"""HAProxy and Envoy as plain TCP proxies, to compare with."""

import itertools
import json
import subprocess
import tempfile
from contextlib import contextmanager

from harness import netns
from harness.wait import DEADLINE, wait_for

from .observe import answers


@contextmanager
def haproxy(namespace, address, upstreams):
    """Gives the path that leads through it to the path `upstreams`."""
    path = _listeners(address, 21_000, upstreams)
    lines = ["global", "maxconn 1000", "defaults", "mode tcp"]
    lines += [f"timeout {which} 1m" for which in ("connect", "client", "server")]
    for _, name, (_, listener), (host, port) in _routes(path, upstreams):
        lines += [f"listen {name}", f"bind {address}:{listener}", f"server one {host}:{port}"]
    with _running(namespace, ["haproxy", "-db", "-f"], "\n".join(lines) + "\n", path):
        yield path


@contextmanager
def envoy(namespace, address, upstreams):
    """Also carries iperf3's UDP, as cloud-provider-kind would."""
    path = _listeners(address, 22_000, upstreams)
    filters = "type.googleapis.com/envoy.extensions.filters"
    routes = list(_routes(path, upstreams))

    def proxy(name, cluster):
        config = {"@type": f"{filters}.{name}", "stat_prefix": cluster, "cluster": cluster}
        return {"name": name, "typed_config": config}

    def socket(host, port, **more):
        return {"socket_address": {"address": host, "port_value": port, **more}}

    listeners = [
        {
            "address": socket(*listener),
            "filter_chains": [{"filters": [proxy("network.tcp_proxy.v3.TcpProxy", name)]}],
        }
        for _, name, listener, _ in routes
    ]
    listeners += [
        {
            "address": socket(*listener, protocol="UDP"),
            "listener_filters": [proxy("udp.udp_proxy.v3.UdpProxyConfig", name)],
        }
        for kind, name, listener, _ in routes
        if kind == "iperf3"
    ]
    clusters = [
        {
            "name": name,
            "load_assignment": {
                "cluster_name": name,
                "endpoints": [{"lb_endpoints": [{"endpoint": {"address": socket(*upstream)}}]}],
            },
        }
        for _, name, _, upstream in routes
    ]
    config = json.dumps({"static_resources": {"listeners": listeners, "clusters": clusters}})
    command = ["envoy", "--disable-hot-restart", "--log-level", "error", "--config-path"]
    with _running(namespace, command, config, path):
        yield path


def _listeners(address, first_port, upstreams):
    ports = itertools.count(first_port)
    return {kind: [(address, next(ports)) for _ in each] for kind, each in upstreams.items()}


def _routes(path, upstreams):
    """Gives the kind of server, a name, the listener and its upstream."""
    for kind, listeners in path.items():
        for listener, upstream in zip(listeners, upstreams[kind], strict=True):
            yield kind, f"{kind}-{listener[1]}", listener, upstream


@contextmanager
def _running(namespace, command, config, path):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        file.write(config)
        file.flush()
        with netns.entered(namespace):
            process = subprocess.Popen([*command, file.name], stdout=subprocess.DEVNULL)
        try:
            with netns.entered(namespace):
                wait_for(lambda: answers(*path["http"][0]), command[0])
            yield
        finally:
            process.kill()
            process.wait(DEADLINE)
