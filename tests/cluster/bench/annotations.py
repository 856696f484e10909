"""What an Ingress's annotations cost, beside nginx doing the same.

The part `annotations` sends HTTP/1.1 on 32 connections, as `keep-alive` does, to a path with basic
authentication, one with external authentication, and one with a pattern and a rewrite. Both proxies
keep their connections to the pods, which are also the authenticator. nginx has one worker, and
plain routes to the pods.

nginx hashes the password for each request, and kindlb only for the first. So there is a path with
`htpasswd`'s default hash, and one with the cheapest.
"""

import tempfile
from base64 import b64encode
from contextlib import contextmanager
from hashlib import sha1
from pathlib import Path

from harness import ingress, lab
from harness.commands import run
from harness.wait import eventually
from ingress.support.objects import nginx

from . import lanes, proxies
from .figures import Target
from .gateways import Asker
from .proxies import BEHIND, FIRST_PORT, HOSTNAME, Proxy
from .proxy_loads import flat_out
from .proxy_traffic import TIMING, compare
from .rounds import Comparison
from .servers import CHECK, SERVERS

INGRESS, NGINX = "kindlb's Ingress", "nginx"
USER, PASSWORD = "ann", "a password of usual length"
PATHS = {
    "basic authentication, apr1": "/apr1",
    "basic authentication, SHA-1": "/sha",
    "external authentication": "/external",
    "a pattern and a rewrite": "/shop/42/cart",
}
PATTERN = r"/shop/(\d+)/(.*)"


def annotations(stage):
    kindlb = stage.serve_gateways(wrapper=proxies.confined(stage))
    files = _password_files()
    with _nginx(stage, files) as peer:
        both = {INGRESS: Proxy(kindlb.process.pid, _ingresses(stage, files)), NGINX: peer}
        for proxy in both.values():
            eventually(lambda proxy=proxy: _check(proxy))
        stage.wait_until_quiet()
        for what, path in PATHS.items():
            comparisons = [Comparison(INGRESS, NGINX, Target(least=1))]
            yield from compare(stage, f"requests with {what}", "/s", _load(path), both, comparisons)


def _load(path):
    credentials = b64encode(f"{USER}:{PASSWORD}".encode()).decode()

    def load(client, proxy):
        flags = ["--h1", "--clients=32", f"--header=Authorization: Basic {credentials}"]
        flags += [f"--connect-to={proxy.address}:{proxy.http}", f"http://{HOSTNAME}{path}"]
        return flat_out(client, proxy, *flags, **TIMING[32])

    return load


def _check(proxy):
    """A proxy that let everyone in would be measured unfairly."""
    with Asker(proxy.address, proxy.http) as asker:
        statuses = [asker.ask(HOSTNAME, path) for path in PATHS.values()]
    assert statuses == [401, 401, 200, 200], f"{proxy} answers {statuses}"


def _password_files():
    sha = "{SHA}" + b64encode(sha1(PASSWORD.encode()).digest()).decode()
    hashes = {"apr1": run("openssl", "passwd", "-apr1", PASSWORD).strip(), "sha": sha}
    return {name: f"{USER}:{hashed}\n" for name, hashed in hashes.items()}


def _ingresses(stage, files):
    """Gives their address."""
    backend = stage.gateways.pods().name

    def create(path, annotated):
        rule = ingress.rule(HOSTNAME, ingress.path(path, backend, kind="ImplementationSpecific"))
        return stage.cluster.ingress(rule, annotations=nginx(annotated)).address()

    for name, text in files.items():
        secret = stage.gateways.make("Secret", stringData={"auth": text})
        create(f"/{name}", {"auth-type": "basic", "auth-secret": secret.name})
    create("/external", {"auth-url": f"http://{backend}.default.svc.cluster.local{CHECK}"})
    return create(PATTERN, {"use-regex": "true", "rewrite-target": "/$2/$1"})


@contextmanager
def _nginx(stage, files):
    address, behind = stage.cluster.network.gateway(), FIRST_PORT + BEHIND
    rule = f"ip daddr {address} tcp dport {FIRST_PORT} dnat ip to {address}:{behind}"
    with (
        tempfile.TemporaryDirectory() as folder,
        lanes.routes_to_pods(stage) as pods,
        lanes.output_rules(rule),
    ):
        for name, text in (files | {"nginx.conf": _config(f"{address}:{behind}", pods)}).items():
            Path(folder, name).write_text(text)
        command = [lab.built("nginx") / "usr/sbin/nginx", "-p", folder, "-c", "nginx.conf"]
        with proxies.running([*proxies.confined(stage), *command, "-e", "stderr"]) as pid:
            yield Proxy(pid, address, FIRST_PORT)


def _config(listen, pods):
    uses = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{use}_temp_path .; " for use in uses)
    servers = "".join(f"server {pod}:{SERVERS['http'] + 1}; " for pod in pods)
    return f"""
        daemon off; master_process off; pid pid; events {{ worker_connections 4096; }}
        http {{
          {folders} access_log off; keepalive_requests 100000000;
          upstream pods {{ {servers} keepalive 256; keepalive_requests 100000000; }}
          proxy_http_version 1.1; proxy_pass_request_body off;
          proxy_set_header Connection ""; proxy_set_header Host $host;
          proxy_set_header X-Forwarded-For $remote_addr;
          server {{
            listen {listen};
            location /apr1 {{ auth_basic x; auth_basic_user_file apr1; proxy_pass http://pods; }}
            location /sha {{ auth_basic x; auth_basic_user_file sha; proxy_pass http://pods; }}
            location /external {{ auth_request {CHECK}; proxy_pass http://pods; }}
            location = {CHECK} {{ internal; proxy_pass http://pods; }}
            location ~* "^{PATTERN}" {{
              rewrite "(?i){PATTERN}" /$2/$1 break; proxy_pass http://pods;
            }}
          }}
        }}
    """
