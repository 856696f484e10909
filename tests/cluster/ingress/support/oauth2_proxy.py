"""The real oauth2-proxy in a pod. Its user signs in by a password, so it needs no provider."""

import base64
import hashlib
import secrets
from dataclasses import dataclass
from http.cookies import SimpleCookie
from urllib.parse import urlencode

from gateway.support import images
from harness import lab
from harness.manifests import tcp, unique
from harness.pod import Pod
from harness.service import Service

APP, IMAGE, PORT = "oauth2-proxy", "lab.local/oauth2-proxy:1", 4180
USER, PASSWORD = "alice", "open sesame"
COOKIE = "_oauth2_proxy"
# Where /oauth2/start sends a browser. Nothing is there.
PROVIDER = "https://provider.test/authorize"


@dataclass(frozen=True)
class Running:
    pod: Pod
    service: Service


def start(cluster):
    """It lasts until the cluster is cleaned. Its Service has port 80."""
    images.load(cluster, lab.built("oauth2-proxy") / "image.tar")
    users = unique("users")
    digest = base64.b64encode(hashlib.sha1(PASSWORD.encode()).digest()).decode()
    files = {"htpasswd": f"{USER}:{{SHA}}{digest}\n"}
    cluster.create({"kind": "ConfigMap", "metadata": {"name": users}, "data": files})
    flags = [
        f"--http-address=0.0.0.0:{PORT}",
        "--upstream=file:///dev/null",
        "--reverse-proxy",
        "--set-xauthrequest",
        f"--cookie-secret={secrets.token_hex(16)}",
        "--htpasswd-file=/users/htpasswd",
        # It insists on a provider. This kind is not contacted until a browser returns from it.
        "--provider=github",
        f"--login-url={PROVIDER}",
        "--client-id=none",
        "--client-secret=none",
    ]
    volumes = [{"name": "users", "configMap": {"name": users}}]
    mounts = [{"name": "users", "mountPath": "/users"}]
    pod = images.start(cluster, APP, IMAGE, PORT, volumes, args=flags, volumeMounts=mounts)
    service = cluster.service(tcp(80, PORT), app=APP, type="ClusterIP")
    cluster.api.wait_for_endpoints(service)
    return Running(pod, service)


def submit_form(browser, site, password):
    form = urlencode({"username": USER, "password": password})
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    return browser.request("POST", f"{site}/oauth2/sign_in", headers, form)


def sign_in(browser, site):
    """Returns the header that carries the session."""
    reply = submit_form(browser, site, PASSWORD)
    assert reply.status == 302, f"{reply.status} {reply.body}"
    return {"Cookie": f"{COOKIE}={SimpleCookie(reply.headers['Set-Cookie'])[COOKIE].value}"}
