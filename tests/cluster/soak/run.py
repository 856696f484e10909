"""One soak: steps, a check after each, and a look at growth at the end."""

import time
from dataclasses import dataclass
from random import Random

from faults.support.engine_socket import EngineSocket
from faults.support.rig import LOSSES_SHOWN, NOTICED, addresses_of, every_mode, web
from faults.support.traffic import IMPATIENT
from harness import snapshot
from harness.clients import TIMEOUT, host
from harness.wait import eventually

from . import mishaps, sites
from .edits import Editor
from .proxied import PROXIED, AllTraffic, check_kernel
from .usage import Usage

EDITS = mishaps.Mishap("edits", mishaps.edit)
# Growth shows only in a process that lives on, so restarts keep to the start of a run. The rest of
# the first half warms that process up.
RESTARTS_UNTIL, BASELINE_AT = 0.25, 0.5


@dataclass(frozen=True)
class Bounds:
    """It ends at whichever comes first."""

    steps: float
    minutes: float


class Soak:
    def __init__(self, rig, seed, say=print):
        self.rig, self.random, self.socket = rig, Random(seed), EngineSocket()
        self._say = say
        self._editors = [Editor(self.random, cluster) for cluster in rig.clusters]
        self._standing = []
        self._addresses = []
        # A sequence of its own, so that a new kind of edit here leaves a seed its faults.
        self._site_random = Random(f"sites {seed}")
        # Each site has its addresses.
        self._sites = {}

    def run(self, bounds):
        """Returns what kindlb held halfway and at the end."""
        self.rig.launcher.reset()
        machine = snapshot.take()
        with self.socket, sites.opened(self._site_random, self.rig.clusters) as opened:
            self.rig.serve(env=self.socket.environment)
            self._standing = [*every_mode(self.rig.clusters[0]), web(self.rig.clusters[1])]
            self._addresses = addresses_of(*self._standing)
            self._sites = {site: eventually(site.addresses) for site in opened}
            eventually(self._check)

            halfway = self._take_steps(bounds)
            at_the_end = eventually(lambda: self._usage_within(halfway), NOTICED)
            assert self.rig.kindlb.stop() == 0
        snapshot.wait_until_same(machine)
        return halfway, at_the_end

    def edit(self):
        self._say(f"     {self.random.choice(self._editors).edit()}")

    def edit_sites(self):
        for site in self._sites:
            for _ in range(self._site_random.randint(1, 2)):
                self._say(f"     {site.edit()}")

    def _check(self):
        check_kernel(self.rig, self._sites)
        for site, addresses in self._sites.items():
            assert site.addresses() == addresses
            site.check()

    def _take_steps(self, bounds):
        started, taken, halfway = time.monotonic(), 0, None
        while True:
            progress = max(taken / bounds.steps, (time.monotonic() - started) / 60 / bounds.minutes)
            if progress >= BASELINE_AT and not halfway:
                halfway = self._usage_at_rest()
            if progress >= 1:
                return halfway
            taken += 1
            mishap = self._choose(may_end_kindlb=progress < RESTARTS_UNTIL)
            self._say(f"{taken:4} {mishap.name}")
            self._step(mishap)

    def _choose(self, may_end_kindlb):
        faults = mishaps.possible(self.rig.forwarder)
        mishap = self.random.choice(faults + [EDITS] * (len(faults) // 2))
        return EDITS if mishap.ends_kindlb and not may_end_kindlb else mishap

    def _step(self, mishap):
        timeout = IMPATIENT if mishap.loses_traffic else TIMEOUT
        with AllTraffic(self._addresses, self._sites, timeout) as traffic:
            mishap.cause(self)
            losses = self.rig.recovers(mishap.name, traffic, self._check)
        if mishap.ends_kindlb:
            # The proxy is part of the process.
            losses = [loss for loss in losses if not loss.startswith(PROXIED)]
        assert mishap.loses_traffic or not losses, "\n".join(
            [f"{mishap.name}: lost {len(losses)}", *losses[:LOSSES_SHOWN]]
        )
        assert addresses_of(*self._standing) == self._addresses
        for cluster, editor in zip(self.rig.clusters, self._editors, strict=True):
            for service in editor.services:
                for address in service.addresses().values():
                    _wait_for_answers(address, cluster)

    def _usage_at_rest(self):
        for editor in self._editors:
            editor.delete_all()
        for site in self._sites:
            site.delete_guests()
        eventually(self._check, NOTICED)
        return Usage.of(self.rig.kindlb.process.pid)

    def _usage_within(self, earlier):
        now = self._usage_at_rest()
        assert not now.has_outgrown(earlier), f"kindlb has grown from {earlier} to {now}"
        return now


def _wait_for_answers(address, cluster):
    """kube-proxy may still be catching up with an edit."""
    for ask in host.http, host.udp:
        answer = eventually(lambda ask=ask: ask(address, timeout=IMPATIENT), NOTICED)
        assert answer.node.startswith(f"{cluster.name}-"), f"{answer.node} answers for {address}"
