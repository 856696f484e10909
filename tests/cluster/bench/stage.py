"""The cluster, the server pod and the daemon that the benchmarks share."""

import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gateway.support import definitions
from harness import cluster
from harness.daemon import Launcher
from harness.wait import wait_for

from . import servers
from .builds import Build
from .gateways import Gateways
from .rounds import Rounds

# The Services that --keep leaves have this label in place of the tests' own.
KEPT_LABEL = "lab.local/kept"


@dataclass
class Stage:
    launcher: Launcher
    tools: Path
    rounds: Rounds
    loads: list
    is_busy: bool
    keeps_services: bool
    # How many cores each HTTP proxy gets.
    cores: int
    # How many routes stand for a large cluster.
    routes: int
    # What --beside names.
    earlier: Build | None

    def builds(self):
        """This one is the last."""
        return [*filter(None, [self.earlier]), Build(self.launcher)]

    def with_each_build(self, measure):
        """Yields the figures of a part that knows only one build."""
        for build in self.builds():
            self.launcher = build.launcher
            yield from map(build.own, measure(self))

    @cached_property
    def cluster(self):
        return cluster.shared("bench")

    @cached_property
    def pods(self):
        return servers.start(self.cluster, self.tools / "server.tar")

    @cached_property
    def node(self):
        """The one whose NodePorts stand for the ordinary way in."""
        return self.cluster.workers[0].address()

    @cached_property
    def gateways(self):
        return Gateways(self.cluster)

    def serve(self, *flags):
        """Starts kindlb on a cluster with no Service of ours."""
        self.clear()
        return self.launcher.shared(*flags)

    def serve_gateways(self, **options):
        """The same with the CRDs. Takes the options of `Kindlb`."""
        self.clear_gateways()
        return self.launcher.serve("--forwarder=host", **options)

    def clear(self):
        """The CRDs go too, because kindlb would watch their kinds."""
        self.launcher.stop_all()
        if definitions.present(self.gateways):
            definitions.remove(self.gateways)
        self._clear_services()

    def clear_gateways(self):
        """The CRDs stay for the next run, because they take seconds to install."""
        self.launcher.stop_all()
        if len(definitions.present(self.gateways)) < len(definitions.files("standard")):
            definitions.apply(self.gateways, "standard")
        self.gateways.delete_all()
        self._clear_services()

    def _clear_services(self):
        for pod in self.pods:
            pod.wait_ready()
        for service in self.kept_services():
            labels = {cluster.TEST_LABEL: "test"}
            self.cluster.api.patch(
                "services", service["metadata"]["name"], {"metadata": {"labels": labels}}
            )
        self.cluster.clean()
        self.launcher.reset()
        self.wait_until_quiet()

    def kept_services(self):
        return self.cluster.api.list("services", labelSelector=KEPT_LABEL)

    def wait_until_quiet(self):
        """Until Kubernetes has digested what came before, and for at least a second."""

        def idle_seconds():
            return float(Path("/proc/uptime").read_text().split()[1])

        def is_quiet():
            before = idle_seconds()
            time.sleep(1)
            return self.is_busy or idle_seconds() - before > os.cpu_count() - 0.4

        wait_for(
            is_quiet, "the machine to be idle; stop what else runs, or pass --busy", timeout=300
        )
