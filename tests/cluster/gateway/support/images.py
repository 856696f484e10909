"""Images that a recipe builds, and pods that run them."""

from harness import manifests
from harness.commands import run
from harness.pod import Pod


def load(cluster, archive):
    importing = ["ctr", "--namespace=k8s.io", "images", "import", "-"]
    for node in cluster.nodes:
        run("sh", "-c", 'exec docker exec -i "$@" <"$0"', archive, node.name, *importing)


def start(cluster, app, image, port, volumes=(), **container):
    """Waits until the pod listens on `port`. Further keywords become fields of its container."""
    name = manifests.unique(app)
    probe = {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 180}
    container |= {"name": app, "image": image, "startupProbe": probe}
    cluster.create(manifests.pod(name, app, containers=[container], volumes=volumes))
    return Pod(cluster.api, name).wait_ready()
