"""The real Traefik, on the network of a pod, as if that pod ran it."""

import re
import subprocess
from contextlib import contextmanager

from harness import lab, netns
from harness.ingress import ingress_class
from harness.wait import DEADLINE

PORT = 8000


def install_class(cluster):
    """As Traefik's chart does by default."""
    cluster.create(ingress_class("traefik", "traefik.io/ingress-controller", is_default=True))


@contextmanager
def running(cluster, folder, publishing):
    """`publishing` is "ip=ADDRESS" or "publishedservice=NAMESPACE/NAME": what statuses get."""
    built = lab.built("traefik")
    kubeconfig = folder / "traefik.kubeconfig"
    server = f"server: https://{cluster.control_plane.address()}:6443"
    kubeconfig.write_text(re.sub("server: .*", server, cluster.kubeconfig.read_text()))
    flags = [
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        f"--entrypoints.web.address=:{PORT}",
        "--providers.providersthrottleduration=50ms",
        f"--providers.kubernetesingress.ingressendpoint.{publishing}",
    ]
    with netns.entered(cluster.backends[0].client().namespace):
        process = subprocess.Popen(
            [f"{built}/bin/traefik", *flags], env={"KUBECONFIG": kubeconfig}, cwd=folder
        )
    try:
        yield
        assert process.poll() is None, "Traefik ended by itself"
    finally:
        process.kill()
        process.wait(DEADLINE)
