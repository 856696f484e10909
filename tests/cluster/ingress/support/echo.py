"""Pods that tell what request they got: `echo-basic` of Gateway API's conformance suite.

There are three, each with a Service of its own name. ALL is the Service of them all.
"""

from contextlib import contextmanager

from gateway.support import upstream
from harness import manifests
from harness.pod import Pod
from harness.wait import wait_for

ONE, TWO, THREE = PODS = ["echo-one", "echo-two", "echo-three"]
ALL = "echo"
# The name in the certificate that the pods show on their TLS ports.
HOSTNAME = "inner.test"

TAG = "v0.2.0"
IMAGE = f"registry.k8s.io/gateway-api/conformance/echo-basic:{TAG}"
# Not the label of what goes after each test.
LABELS = {"lab.local/echo": "shared"}

# The Services' ports by name. Only ONE speaks gRPC.
PORTS = {
    "http": {"port": 80, "targetPort": "web"},
    "https": {"port": 443, "targetPort": 8443},
    "grpc": {"port": 9000, "targetPort": 4000},
    "grpcs": {"port": 9443, "targetPort": 4443},
    "says-h2c": {"port": 81, "targetPort": 3001, "appProtocol": "kubernetes.io/h2c"},
    "says-https": {"port": 444, "targetPort": 8443, "appProtocol": "https"},
}


@contextmanager
def running(cluster, certificate):
    upstream.load_images(cluster, f"echo-basic-{TAG}.tar")
    # An interrupted run may have left them.
    _remove(cluster.api)
    try:
        _start(cluster.api, certificate)
        yield
    finally:
        _remove(cluster.api)


def _start(api, certificate):
    def create(manifest):
        manifest["metadata"].setdefault("labels", {}).update(LABELS)
        api.create(manifest)

    # Not a Secret, because the tests of certificates count the watches of those.
    files = {"crt": certificate.text, "key": certificate.key}
    create({"kind": "ConfigMap", "metadata": {"name": ALL}, "data": files})
    for name in PODS:
        create(_pod(name))
    for name in PODS:
        Pod(api, name).wait_ready()
    ports = [{"name": name} | fields for name, fields in PORTS.items()]
    for name in PODS:
        create(manifests.service(*ports, name=name, app=name, type="ClusterIP"))
    create(manifests.service(*ports, name=ALL, selector=LABELS, type="ClusterIP"))
    counts = dict.fromkeys(PODS, 1) | {ALL: len(PODS)}
    wait_for(lambda: {name: len(api.endpoints(name)) for name in counts} == counts, "endpoints")


def _pod(name):
    web = _container("http", 3000, POD_NAME=name, TLS_SERVER_PRIVKEY="/tls/key")
    web["ports"] = [{"name": "web", "containerPort": 3000}]
    grpc = _container(
        "grpc",
        4000,
        POD_NAME=name,
        GRPC_ECHO_SERVER="yes",
        HTTPS_PORT="4443",
        TLS_SERVER_PRIV_KEY="/tls/key",
    )
    containers = [web, grpc] if name == ONE else [web]
    volumes = [{"name": "tls", "configMap": {"name": ALL}}]
    return manifests.pod(name, name, containers=containers, volumes=volumes)


def _container(name, port, **variables):
    variables |= {"HTTP_PORT": str(port), "TLS_SERVER_CERT": "/tls/crt"}
    return {
        "name": name,
        "image": IMAGE,
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        "startupProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 180},
    }


def _remove(api):
    for resource in "services", "pods", "configmaps":
        for item in api.list(resource, labelSelector=",".join(LABELS)):
            api.delete(resource, item["metadata"]["name"], gracePeriodSeconds=0)
