"""Traffic through the proxy, and the proxy's part of the kernel."""

from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle

from faults.support.kernel import Kernel
from faults.support.traffic import Stream, Traffic
from harness.clients import HttpSession, host
from harness.manifests import HTTP, OTHER_HTTP

from .sites import HOSTNAME

# The starts of the chains of Gateways and Ingresses, and of the frontends that lead to their pods.
PUBLIC, PRIVATE = ("gw/", "ing/"), "proxy/"
PROXIED = "Proxied"
BODY = bytes(20_000)


class Proxied(Stream):
    """Asks each of a site's addresses by HTTP and HTTPS in turn, with some POSTs among the GETs.

    With `keeps`, each connection is used until it breaks.
    """

    def __init__(self, site, addresses, timeout, keeps):
        super().__init__(host, addresses[0], timeout)
        self.name = f"{PROXIED} {'old' if keeps else 'new'} connections to {site.cluster.name}"
        self._site, self._keeps, self._sessions = site, keeps, {}
        self._places = cycle([(address, port) for address in addresses for port in (80, 443)])
        self._bodies = cycle([b"", b"", BODY])

    def ask(self):
        place, body = next(self._places), next(self._bodies)
        with ExitStack() as closing:
            try:
                session = closing.enter_context(
                    self._sessions.pop(place, None) or self._open(*place)
                )
                answer = session.request(body)
            except Exception as error:
                error.add_note(f"asking {place}")
                raise
            if self._keeps:
                self._sessions[place] = session
                closing.pop_all()
        # The clusters have the same range for their pods.
        is_from_site = answer.node.startswith(f"{self._site.cluster.name}-")
        if not is_from_site or answer.received != len(body):
            raise ValueError(f"sent {len(body)} bytes to {place}, and got {answer}")

    def disconnect(self):
        for session in self._sessions.values():
            session.__exit__()

    def _open(self, address, port):
        stream = host.connect(address, port, timeout=self.timeout)
        if port == 443:
            stream = self._site.trust.wrap_socket(stream, server_hostname=HOSTNAME)
        return HttpSession(stream)


class AllTraffic(Traffic):
    def __init__(self, addresses, sites, timeout):
        """`sites` has each site's addresses."""
        super().__init__(addresses, timeout=timeout)
        for site, own in sites.items():
            self._streams += [Proxied(site, own, timeout, keeps) for keeps in (False, True)]


def check_kernel(rig, sites):
    """Checks the proxy's frontends, and has the rig check all else as if they were not there."""
    kernel = rig.kernel()
    listing = Listing(kernel.place, kernel.objects())
    public, private = listing.starting(PUBLIC), listing.starting(PRIVATE)
    wanted = {(address, "tcp", port) for site in sites for address, port in site.fronts()}
    assert public == wanted, f"{public - wanted} left over, {wanted - public} missing"

    frontends = listing.frontends()
    ours = {front: frontends.pop(front) for front in public | private}
    for site in sites:
        addresses = [
            it["ip"] for pod in site.cluster.backends for it in pod.get()["status"]["podIPs"]
        ]
        targets = {(address, port) for address in addresses for port in (HTTP, OTHER_HTTP)}
        fronts = listing.starting(f"{PRIVATE}{site.cluster.name}/")
        found = [backend for front in fronts for backend in ours[front].backends]
        is_one_each = 0 < len(fronts) == len(found) == len(set(found))
        assert is_one_each and targets >= set(found), f"the private frontends lead to {found}"

    held, needed = kernel.held_addresses(), {address for address, _, _ in ours}
    assert held >= needed, f"routes: {needed - held} missing"
    held -= needed - {address for address, _, _ in frontends}

    class OfServices(Kernel):
        def frontends(self):
            return frontends

        def owners(self):
            return listing.owners()

        def held_addresses(self):
            return held

    rig.check(OfServices(kernel.place))


@dataclass(frozen=True)
class Listing(Kernel):
    """The table at one moment."""

    listed: list

    def objects(self, family="inet"):
        return self.listed

    def starting(self, prefixes):
        """The frontends whose chains start so."""
        maps = [
            it for kind, it in self.listed if kind == "map" and it["name"].startswith("frontends")
        ]
        return {
            tuple(key["concat"])
            for each in maps
            for key, verdict in each.get("elem", [])
            if next(iter(verdict.values()))["target"].startswith(prefixes)
        }
