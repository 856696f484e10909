"""Envoy, HAProxy and Traefik as HTTP proxies, each tuned for speed.

Each function writes a configuration into the folder, and gives the command that runs it.

Like kindlb, all have round robin, X-Forwarded-For, no access log, a keep-alive pool with room for
every request, and one ECDSA P-256 certificate. None issues session tickets. HAProxy has `http-reuse
always`, `splice-auto` and no session cache, and Traefik has GOMAXPROCS and GOGC=400.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from gateway.support.certificates import Certificate

# More than any load opens, so that no pool closes a connection and no request waits for one.
ROOM = 4096


@dataclass(frozen=True)
class Setting:
    folder: Path
    workers: int
    address: str
    http: int
    https: int
    certificate: Certificate
    # Pairs of address and port.
    pods: list

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name


def haproxy(setting):
    pem = setting.write("haproxy.pem", setting.certificate.text + setting.certificate.key)
    lines = [
        "global",
        f"nbthread {setting.workers}",
        f"maxconn {ROOM}",
        "tune.ssl.cachesize 0",
        "defaults",
        "mode http",
        *(f"timeout {which} 1m" for which in ("connect", "client", "server")),
        "listen web",
        f"bind {setting.address}:{setting.http}",
        f"bind {setting.address}:{setting.https} ssl crt {pem} alpn h2,http/1.1 no-tls-tickets",
        "option forwardfor",
        "option splice-auto",
        "http-reuse always",
        "balance roundrobin",
        *(f"server {host} {host}:{port}" for host, port in setting.pods),
    ]
    return ["haproxy", "-db", "-f", setting.write("haproxy.cfg", "\n".join(lines) + "\n")]


def envoy(setting):
    """Without what slows a benchmark: statistics, request IDs and circuit breakers."""

    def typed(name, **config):
        kind = f"type.googleapis.com/envoy.extensions.{name}"
        return {"name": name, "typed_config": {"@type": kind, **config}}

    def socket(host, port):
        return {"socket_address": {"address": host, "port_value": port}}

    route = {"match": {"prefix": "/"}, "route": {"cluster": "pods", "timeout": "0s"}}
    router = typed(
        "filters.http.router.v3.Router", dynamic_stats=False, suppress_envoy_headers=True
    )
    manager = typed(
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="web",
        use_remote_address=True,
        generate_request_id=False,
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        http_filters=[router],
    )
    pair = {
        "certificate_chain": {"inline_string": setting.certificate.text},
        "private_key": {"inline_string": setting.certificate.key},
    }
    tls = typed(
        "transport_sockets.tls.v3.DownstreamTlsContext",
        common_tls_context={"tls_certificates": [pair], "alpn_protocols": ["h2", "http/1.1"]},
        disable_stateless_session_resumption=True,
        disable_stateful_session_resumption=True,
    )
    listeners = [
        {"address": socket(setting.address, port), "filter_chains": [{"filters": [manager]} | more]}
        for port, more in ((setting.http, {}), (setting.https, {"transport_socket": tls}))
    ]
    endpoints = [{"endpoint": {"address": socket(*pod)}} for pod in setting.pods]
    limits = dict.fromkeys(["max_connections", "max_pending_requests", "max_requests"], 10**9)
    cluster = {
        "name": "pods",
        "load_assignment": {"cluster_name": "pods", "endpoints": [{"lb_endpoints": endpoints}]},
        "circuit_breakers": {"thresholds": [limits]},
    }
    config = {
        "static_resources": {"listeners": listeners, "clusters": [cluster]},
        "stats_config": {"stats_matcher": {"reject_all": True}},
    }
    flags = ["--disable-hot-restart", "--log-level", "error", "--concurrency", setting.workers]
    return ["envoy", *flags, "--config-path", setting.write("envoy.json", json.dumps(config))]


def traefik(setting):
    """With its fast proxy, which is still experimental. JSON is YAML too."""
    router = {"rule": "PathPrefix(`/`)", "service": "pods"}
    servers = [{"url": f"http://{host}:{port}"} for host, port in setting.pods]
    pair = {"certFile": setting.certificate.text, "keyFile": setting.certificate.key}
    dynamic = {
        "http": {
            "routers": {
                "http": router | {"entryPoints": ["http"]},
                "https": router | {"entryPoints": ["https"], "tls": {}},
            },
            "services": {"pods": {"loadBalancer": {"servers": servers}}},
        },
        "tls": {
            "stores": {"default": {"defaultCertificate": pair}},
            "options": {"default": {"disableSessionTickets": True}},
        },
    }
    return [
        *("env", f"GOMAXPROCS={setting.workers}", "GOGC=400", "traefik"),
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        "--experimental.fastProxy=true",
        f"--entryPoints.http.address={setting.address}:{setting.http}",
        f"--entryPoints.https.address={setting.address}:{setting.https}",
        f"--serversTransport.maxIdleConnsPerHost={ROOM}",
        f"--providers.file.filename={setting.write('traefik.yaml', json.dumps(dynamic))}",
    ]
