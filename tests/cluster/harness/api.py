"""A small Kubernetes client. A poll costs a millisecond, where kubectl costs a hundred."""

import base64
import copy
import json
import ssl
import tempfile
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlencode, urlsplit

from .commands import run_json
from .wait import wait_for

GROUPS = {
    "daemonsets": "apis/apps/v1",
    "deployments": "apis/apps/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
    "ingressclasses": "apis/networking.k8s.io/v1",
    "ingresses": "apis/networking.k8s.io/v1",
}
CLUSTER_SCOPED = {"ingressclasses", "namespaces", "nodes"}


class ApiError(OSError):
    """An OSError, so that `eventually` tries again."""


class NotFound(ApiError):
    pass


class Api:
    """`resource` is a plural such as "services". Use one Api from one thread."""

    def __init__(self, kubeconfig):
        config = run_json(
            "kubectl", "--kubeconfig", kubeconfig, "config", "view", "--raw", "-ojson"
        )
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self.tls = tls = ssl.create_default_context(cadata=authority)
        with tempfile.NamedTemporaryFile() as identity:
            identity.write(base64.b64decode(user["client-certificate-data"]))
            identity.write(base64.b64decode(user["client-key-data"]))
            identity.flush()
            tls.load_cert_chain(identity.name)
        server = urlsplit(cluster["server"])
        self.host, self.port = server.hostname, server.port
        self._connection = self._connect()

    def another(self):
        """For another thread."""
        other = copy.copy(self)
        other._connection = self._connect()
        return other

    def watch(self, resource, **query):
        """Returns once the server watches. The changes end after `timeoutSeconds`."""
        connection = self._connect(timeout=None)
        connection.request("GET", f"{_path(resource, '', 'default')}?watch&{urlencode(query)}")
        return (json.loads(line)["object"] for line in connection.getresponse())

    def is_ready(self):
        with closing(self._connect(timeout=5)) as connection, suppress(HTTPException):
            connection.request("GET", "/readyz")
            return connection.getresponse().read() == b"ok"
        return False

    def get(self, resource, name, namespace="default"):
        return self._request("GET", _path(resource, name, namespace))

    def exists(self, resource, name, namespace="default"):
        try:
            return bool(self.get(resource, name, namespace))
        except NotFound:
            return False

    def list(self, resource, namespace="default", **query):
        return self._request("GET", f"{_path(resource, '', namespace)}?{urlencode(query)}")["items"]

    def create(self, manifest):
        namespace = manifest["metadata"].get("namespace", "default")
        return self._request("POST", _path(resource_of(manifest), "", namespace), manifest)

    def patch(self, resource, name, changes, namespace="default"):
        """A JSON merge patch: None removes a key, a list is replaced. `name` may end in /status."""
        path = _path(resource, name, namespace)
        return self._request("PATCH", path, changes, "application/merge-patch+json")

    def delete(self, resource, name, namespace="default", **options):
        return self._request("DELETE", _path(resource, name, namespace), options)

    def endpoints(self, service_name):
        selector = f"kubernetes.io/service-name={service_name}"
        slices = self.list("endpointslices", labelSelector=selector)
        return {entry["addresses"][0] for it in slices for entry in it["endpoints"] or []}

    def wait_for_endpoints(self, service):
        wait_for(lambda: self.endpoints(service.name), f"the endpoints of {service.name}")

    def _connect(self, timeout=30):
        return HTTPSConnection(self.host, self.port, context=self.tls, timeout=timeout)

    def _request(self, method, path, body=None, content_type="application/json"):
        try:
            status, reply = self._exchange(method, path, body, content_type)
        except (ConnectionError, ssl.SSLError, HTTPException):
            # The server closes a connection that has been idle.
            status, reply = self._exchange(method, path, body, content_type)
        if status >= 400:
            error = NotFound if status == 404 else ApiError
            raise error(f"{method} {path}: {status} {reply.decode()}")
        return json.loads(reply)

    def _exchange(self, method, path, body, content_type):
        text = json.dumps(body) if body else None
        try:
            self._connection.request(method, path, text, {"Content-Type": content_type})
            response = self._connection.getresponse()
            return response.status, response.read()
        except BaseException:
            self._connection.close()
            raise


def resource_of(manifest):
    kind = manifest["kind"].lower()
    return kind + ("es" if kind.endswith("s") else "s")


def _path(resource, name, namespace):
    scope = "" if resource in CLUSTER_SCOPED else f"namespaces/{namespace}"
    return "/" + "/".join(filter(None, [GROUPS.get(resource, "api/v1"), scope, resource, name]))
