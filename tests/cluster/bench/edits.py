"""What one edit costs kindlb among few objects and among thousands, whatever their kind.

- `edit-services`: processor time for moving a Service to another port, among 5,000 against among
  50. With 5,000 Ingresses added, the owners planned for one edit of either kind.
- `edit-ingresses`: the same for an edit of a path, and memory with 3,000.
- `edit-routes`: the same for HTTPRoutes, and the cost of a new namespace that their Gateway's
  selector does not name.

Both builds get the same objects, which already have their statuses. --rounds lowers the number of
edits. An edit's processor time runs from the write until the change answers and kindlb has then
been at rest for 0.2 s. The owners planned are the rise of `kindlb_planned_owners_total`, and are
left out for a build without that metric.
"""

import itertools
import sys
import time
from statistics import median

from cli.support.monitoring import METRICS, Monitor
from gateway.support.objects import listener, rule
from harness import ingress, manifests
from harness.cluster import TEST_LABEL
from harness.service import Service
from harness.specs import NO_NODE_PORTS
from harness.wait import wait_for
from ingress.support.objects import nginx

from .creating import in_parallel
from .figures import Figure, Target
from .gateways import Asker, is_accepted
from .observe import PATIENCE, POD_MODE, first_byte, processor_seconds, resident_bytes, web_service
from .servers import SERVERS

FEW, EDITS = 50, 11
# Of the count that --routes sets.
SHARE_FOR_MEMORY = 0.6
PLANNED = "kindlb_planned_owners_total"
# kindlb is at rest when it has used less than this share of a core for so many seconds.
REST_SHARE, REST_SECONDS = 0.05, 0.2


class Crowd:
    """Objects of one kind. The edits go to the first."""

    def __init__(self, stage):
        self.api, self.count, self._edits = stage.gateways, 0, itertools.count(1)

    def grow_to(self, count):
        numbers, self.count = range(self.count, count), count
        in_parallel(self.api, len(numbers), lambda own, at: self.create(own, numbers[at]))

    def edit(self):
        """Returns once the change answers."""
        self.change(next(self._edits))


class Services(Crowd):
    """In pod mode, since a cluster has too few NodePorts. Only the first has pods."""

    name = "Services"

    def create(self, api, number):
        selector = {"selector": None} if number else {}
        manifest = web_service(name=f"s{number}", annotations=POD_MODE, **NO_NODE_PORTS | selector)
        # Keeps kube-proxy from working beside kindlb.
        manifest["metadata"]["labels"]["service.kubernetes.io/service-proxy-name"] = "none"
        api.create(manifest)

    def all_have_status(self):
        found = self.api.list("services", labelSelector=TEST_LABEL)
        balanced = [each for each in found if each["spec"]["type"] == "LoadBalancer"]
        return all(each["status"].get("conditions") for each in balanced)

    def change(self, version):
        service, port = Service(self.api, self.api.get("services", "s0")), 80 + version
        service.patch(ports=[manifests.tcp(port, SERVERS["http"], name="tcp-80")])
        first_byte(service.address(), port)


class Ingresses(Crowd):
    """Each has a host and a pattern of its own."""

    name = "Ingresses"

    def __init__(self, stage):
        super().__init__(stage)
        self._backend = self.api.pods()

    def create(self, api, number):
        annotations = nginx({"use-regex": "true", "rewrite-target": "/$2"})
        manifest = ingress.manifest(self._rule(number), name=f"i{number}", annotations=annotations)
        manifest["metadata"]["labels"] = {TEST_LABEL: "test"}
        api.create(manifest)

    def all_have_status(self):
        return all(each["status"]["loadBalancer"] for each in self.api.list("ingresses"))

    def change(self, version):
        changed = self.api.patch("ingresses", "i0", {"spec": {"rules": [self._rule(0, version)]}})
        with Asker(ingress.Ingress(self.api, changed).address()) as asker:
            asker.first_200("i0.test", f"/i0v{version}/item")

    def delete(self):
        in_parallel(self.api, self.count, lambda own, number: own.delete("ingresses", f"i{number}"))

    def _rule(self, number, version=0):
        pattern = f"/i{number}v{version}(/|$)(.*)"
        path = ingress.path(pattern, self._backend.name, kind="ImplementationSpecific")
        return ingress.rule(f"i{number}.test", path)


class Routes(Crowd):
    """Each has a host of its own. Their Gateway selects namespaces, so kindlb follows those."""

    name = "routes"

    def __init__(self, stage):
        super().__init__(stage)
        self._backend = self.api.pods()
        selector = {"matchLabels": {"kubernetes.io/metadata.name": "default"}}
        allowed = {"namespaces": {"from": "Selector", "selector": selector}}
        self._gateway = self.api.gateway(listener(allowedRoutes=allowed))

    def create(self, api, number):
        spec = {"parentRefs": [{"name": self._gateway.name}], "hostnames": [f"r{number}.test"]}
        api.post("HTTPRoute", f"r{number}", spec | {"rules": [rule(self._backend, "/v0")]})

    def all_have_status(self):
        found = self.api.call("GET", "HTTPRoute")["items"]
        return all(is_accepted(each.get("status", {})) for each in found)

    def change(self, version):
        rules = [rule(self._backend, f"/v{version}")]
        self.api.call("PATCH", "HTTPRoute", "r0", {"spec": {"rules": rules}})
        with Asker(self._gateway.programmed()) as asker:
            asker.first_200("r0.test", f"/v{version}")


def services(stage):
    stage.clear()
    crowd = Services(stage)
    yield from _many_against_few(stage, crowd, _among_few(stage, crowd))

    more = Ingresses(stage)
    more.grow_to(stage.routes)
    daemon = _settled(stage, stage.builds()[-1], more)
    for edited in crowd, more:
        measure = f"owners planned for one edit among {2 * stage.routes:,} Services and Ingresses"
        yield from daemon.planned(measure, edited.name, edited.edit, wanted=1)
    stage.launcher.stop_all()


def ingresses(stage):
    stage.clear()
    crowd = Ingresses(stage)
    among_few = _among_few(stage, crowd)
    crowd.grow_to(max(FEW, round(stage.routes * SHARE_FOR_MEMORY)))
    for daemon in _each_build(stage, crowd):
        subject = f"{crowd.count:,} Ingresses with patterns"
        # A plan that replaces another may leave the heap larger.
        for _ in range(3):
            daemon.cost_of(crowd.edit)
        megabytes = resident_bytes(daemon.pid) / 1e6
        figure = Figure("resident memory", "MB", subject, [megabytes], target=Target(most=50))
        yield daemon.build.own(figure)
    yield from _many_against_few(stage, crowd, among_few)
    crowd.delete()


def routes(stage):
    stage.clear_gateways()
    crowd = Routes(stage)
    yield from _many_against_few(stage, crowd, _among_few(stage, crowd), _new_namespace)
    stage.gateways.delete_all()


def _among_few(stage, crowd):
    crowd.grow_to(FEW)
    return {daemon.build: median(daemon.costs(crowd.edit)) for daemon in _each_build(stage, crowd)}


def _many_against_few(stage, crowd, among_few, further=lambda *_: []):
    crowd.grow_to(stage.routes)
    for daemon in _each_build(stage, crowd):
        among, values = f"for one edit among {crowd.count:,}", daemon.costs(crowd.edit)
        figure = Figure(f"processor time {among}", "ms", crowd.name, values, f"among {FEW}")
        figure.reference, figure.target = [among_few[daemon.build]] * len(values), Target(most=1.5)
        yield daemon.build.own(figure)
        yield from daemon.planned(f"owners planned {among}", crowd.name, crowd.edit, wanted=1)
        yield from further(daemon, crowd)


def _new_namespace(daemon, crowd):
    made = []

    def create():
        made.append(manifests.unique("unnamed"))
        crowd.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": made[-1]}})

    what, subject = "for a new namespace that no selector names", f"{crowd.count:,} routes"
    yield daemon.build.own(Figure(f"processor time {what}", "ms", subject, daemon.costs(create)))
    yield from daemon.planned(f"owners planned {what}", subject, create, wanted=0)
    for name in made:
        crowd.api.delete("namespaces", name)
    wait_for(
        lambda: not any(crowd.api.exists("namespaces", name) for name in made),
        "the namespaces to go",
        PATIENCE,
    )


def _each_build(stage, crowd):
    """No daemon runs afterwards, so a crowd grows at the API server's own pace."""
    # The first start writes every status, and so has another heap than the later ones.
    _settled(stage, stage.builds()[-1], crowd)
    for build in stage.builds():
        yield _settled(stage, build, crowd)
    stage.launcher.stop_all()


def _settled(stage, build, crowd):
    daemon = Daemon(stage, build)

    def has_settled():
        # Listing them all is costly for the API server.
        daemon.wait_for_rest()
        return crowd.all_have_status()

    wait_for(has_settled, f"the statuses of {crowd.count:,} {crowd.name}", 3 * PATIENCE)
    # The statuses may be an earlier daemon's, so only this shows that it has read the crowd.
    daemon.cost_of(crowd.edit)
    return daemon


class Daemon:
    """It leaves its statuses behind, so that the next one has none to write."""

    def __init__(self, stage, build):
        subnet = stage.cluster.network.subnet()
        # The default pool has fewer than 4,000 addresses.
        flags = "--forwarder=host", "--keep-on-exit", f"--pool={subnet[-16384]}-{subnet[-257]}"
        self._stage, self._kindlb = stage, build.launcher.serve(*flags, METRICS)
        self.build, self.pid = build, self._kindlb.process.pid

    def wait_for_rest(self):
        def is_at_rest():
            before = processor_seconds(self.pid)
            time.sleep(REST_SECONDS)
            return processor_seconds(self.pid) - before < REST_SHARE * REST_SECONDS

        wait_for(is_at_rest, "kindlb to come to rest", PATIENCE)

    def cost_of(self, action):
        """In milliseconds, with all that follows from it, such as the echo of a status."""
        before = processor_seconds(self.pid)
        action()
        self.wait_for_rest()
        return (processor_seconds(self.pid) - before) * 1000

    def costs(self, action):
        self._stage.wait_until_quiet()
        return [self.cost_of(action) for _ in range(min(EDITS, self._stage.rounds.most))]

    def planned(self, measure, subject, action, wanted):
        """Apart from `costs`, because reading the metrics takes processor time too."""
        monitor = Monitor(self._kindlb)

        def count():
            return monitor.values(PLANNED, by=None).get(None)

        counts = [count()]
        if counts == [None]:
            print(f"not measured, for want of {PLANNED}: {measure}, {self.build}", file=sys.stderr)
            return
        assert counts[0] > 0, f"{PLANNED} has not counted the first plan"
        for _ in range(3):
            self.cost_of(action)
            counts.append(count())
        values = [later - earlier for earlier, later in itertools.pairwise(counts)]
        yield self.build.own(Figure(measure, "", subject, values, target=Target(wanted, wanted)))
