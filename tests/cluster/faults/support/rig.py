"""One kindlb under one forwarder, the clusters that it serves, and the verdict after a fault."""

import signal
import time

from harness.forwarders import USERS
from harness.manifests import tcp, udp
from harness.specs import PASSTHROUGH, POD
from harness.wait import eventually

from . import audit
from .kernel import Kernel
from .recoveries import Recovery

# Generous, yet below kindlb's resync of 30 s, which must not be what notices a fault.
NOTICED = 20
LOSSES_SHOWN = 20


def web(cluster, **options):
    """A Service that `Traffic` can ask, in each family of the cluster."""
    return cluster.service(tcp(80), udp(53), **{"ipFamilyPolicy": "PreferDualStack"} | options)


def newcomer(cluster):
    """Made during a fault. It has no UDP port, whose fixed wait would hide kindlb's own time."""
    return cluster.service(ipFamilyPolicy="PreferDualStack")


def node_modes(cluster, **options):
    """A Service in each mode whose backends are nodes."""
    return [web(cluster, **options), web(cluster, **PASSTHROUGH, **options)]


def every_mode(cluster, **options):
    return [*node_modes(cluster, **options), web(cluster, **POD, **options)]


def addresses_of(*services):
    """Waits until they are reachable."""
    for service in services:
        service.reachable()
    return [address for service in services for address in service.addresses().values()]


class Rig:
    def __init__(self, launcher, forwarder, clusters, recoveries):
        self.launcher, self.forwarder, self.clusters = launcher, forwarder, clusters
        self.kindlb = None
        self._recoveries = recoveries
        self._flags, self._options = (), {}

    def serve(self, *flags, **options):
        """Uses the last test's daemon if that was started in the same way."""
        self._flags, self._options = flags, options
        self.kindlb = self.launcher.shared(*self._arguments(), **self._all_options())
        return self.kindlb

    def spawn(self):
        """Starts another in the same way, at once: the last one's lock may still be there."""
        self.kindlb = self.launcher.spawn(*self._arguments(), **self._all_options())
        return self.kindlb

    def kill(self):
        assert self.kindlb.stop(signal.SIGKILL) == -signal.SIGKILL, "it had ended by itself"

    def kernel(self):
        return Kernel.of(self.forwarder, self.clusters[0].network)

    def check(self, kernel=None):
        audit.check(self.forwarder, self.clusters, kernel)

    def recovers(self, fault, traffic, check=None, timeout=NOTICED):
        """Call it as the fault ends. Returns what was lost since the last call."""
        ended = time.monotonic()
        eventually(check or self.check, timeout)
        in_order = time.monotonic() - ended
        traffic.wait_until_steady(timeout)
        assert self.kindlb.is_running(), f"kindlb exited {self.kindlb.process.returncode}"

        attempts = traffic.take_attempts()
        losses = [attempt for attempt in attempts if attempt.error]
        last_loss = max([ended, *(loss.started for loss in losses)]) - ended
        self._recoveries.append(
            Recovery(fault, self.forwarder, last_loss, in_order, len(losses), len(attempts))
        )
        return [loss.error for loss in losses]

    def loses_nothing(self, fault, traffic, **options):
        losses = self.recovers(fault, traffic, **options)
        assert not losses, "\n".join([f"{fault}: lost {len(losses)}", *losses[:LOSSES_SHOWN]])

    def _arguments(self):
        return ["--forwarder", self.forwarder, *self._flags]

    def _all_options(self):
        environment = {"KINDLB_VERBOSITY": "4"} | self._options.get("env", {})
        return {"user": USERS[self.forwarder]} | self._options | {"env": environment}
