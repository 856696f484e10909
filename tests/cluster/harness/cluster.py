"""A kind cluster of the lab."""

from contextlib import contextmanager, suppress

from . import engine, ingress, lab, manifests
from .api import Api, NotFound, resource_of
from .clients import host
from .commands import run
from .pod import Pod
from .service import Service
from .wait import eventually, wait_for

# What carries this label goes after each test. Owners come before what they would make again.
TEST_LABEL = "lab.local/made-by"
TEST_RESOURCES = [
    "ingresses",
    "ingressclasses",
    "services",
    "endpointslices",
    "daemonsets",
    "deployments",
    "pods",
    "configmaps",
    "secrets",
]

EXCLUDED_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"


class Cluster:
    """`backends` are long-lived pods, one on each of `workers`, that Services select by default."""

    def __init__(self, name, network="kind"):
        self.name = name
        self.network = engine.Network(network)
        self.kubeconfig = lab.state_dir() / f"{name}.kubeconfig"
        self.api = Api(self.kubeconfig)
        names = sorted(node["metadata"]["name"] for node in self.api.list("nodes"))
        self.nodes = [engine.Container(name) for name in names]
        self.control_plane = self.nodes[0]
        self.workers = [node for node in self.nodes if "-worker" in node.name] or self.nodes
        # At first all, for what an interrupted run has left.
        self._used = set(TEST_RESOURCES)
        self.backends = [self._start_backend(node) for node in self.workers]

    def kubectl(self, *arguments, **options):
        self._used.update(TEST_RESOURCES)
        return run("kubectl", "--kubeconfig", self.kubeconfig, *arguments, **options)

    def create(self, manifest):
        """Creates an object in the namespace "default", until the end of the test."""
        manifest["metadata"].setdefault("labels", {})[TEST_LABEL] = "test"
        self._used.add(resource_of(manifest))
        return self.api.create(manifest)

    def service(self, *ports, **options):
        """Takes the arguments of `manifests.service`."""
        return Service(self.api, self.create(manifests.service(*ports, **options)))

    def ingress(self, *rules, **options):
        """Takes the arguments of `ingress.manifest`."""
        return ingress.Ingress(self.api, self.create(ingress.manifest(*rules, **options)))

    def pod(self, app, node, **options):
        """Starts a backend of the test's own, and waits until it is ready."""
        name = manifests.unique(app)
        self.create(manifests.pod(name, app, nodeName=node.name, **options))
        return Pod(self.api, name).wait_ready()

    @contextmanager
    def excluded_from_load_balancers(self, node):
        self.api.patch("nodes", node.name, {"metadata": {"labels": {EXCLUDED_LABEL: ""}}})
        try:
            yield
        finally:
            self.include_in_load_balancers(node)

    def include_in_load_balancers(self, node):
        self.api.patch("nodes", node.name, {"metadata": {"labels": {EXCLUDED_LABEL: None}}})

    def clean(self):
        """Removes what tests made, whether or not a kindlb is there to drop its finalizers."""
        used, self._used = self._used, {"services"}
        for resource in filter(used.__contains__, TEST_RESOURCES):
            for item in self.api.list(resource, labelSelector=TEST_LABEL):
                name = item["metadata"]["name"]
                with suppress(NotFound):
                    self.api.delete(resource, name)
                    self.api.patch(resource, name, {"metadata": {"finalizers": None}})

    def wait_until_serving(self):
        """Proves without kindlb that every node forwards, so a test's failure is kindlb's."""
        for backend in self.backends:
            backend.wait_ready()
        service = self.service(type="NodePort", ipFamilyPolicy="PreferDualStack")
        for family in service.get()["spec"]["ipFamilies"]:
            for node in self.nodes:
                self._wait_for_every_backend(node.address(family), service.node_port())
        service.delete()

    def _wait_for_every_backend(self, address, port):
        missing = {backend.name for backend in self.backends}

        def all_have_answered():
            missing.discard(host.http(address, port, timeout=1).pod)
            return not missing

        wait_for(all_have_answered, f"every backend to answer through {address}", timeout=180)

    def _start_backend(self, node):
        name = f"backend-{node.name}"
        if not self.api.exists("pods", name):
            # Without a request, a busy API server on the same node leaves it next to no time.
            manifest = manifests.pod(
                name, manifests.SHARED_APP, cpu_request="250m", nodeName=node.name
            )
            # Refused until the namespace has its ServiceAccount.
            eventually(lambda: self.api.create(manifest))
        return Pod(self.api, name)


def shared(name):
    """A cluster of netns/clusters, created unless the lab has it, and left running."""
    lab.command("cluster", name)
    cluster = Cluster(name)
    cluster.clean()
    cluster.wait_until_serving()
    return cluster


def delete(name):
    run("kind", "delete", "cluster", "--name", name)


@contextmanager
def temporary(name, network="kind", config=None, has_kube_proxy=True):
    """A cluster of netns/clusters for one test. It is slow to boot, so prove much with it.

    `config` names its file, if that is not named after the cluster.
    """
    try:
        lab.command("cluster", f"{name}={config or name}", KIND_EXPERIMENTAL_DOCKER_NETWORK=network)
        cluster = Cluster(name, network)
        if has_kube_proxy:
            cluster.wait_until_serving()
        else:
            cluster.backends[0].wait_ready()
        yield cluster
    finally:
        delete(name)
