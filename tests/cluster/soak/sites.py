"""Gateways and Ingresses: one of each that always answers, and random changes around them."""

import ssl
import tempfile
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from faults.support.traffic import IMPATIENT
from gateway.support import definitions
from gateway.support.certificates import Certificate
from gateway.support.objects import GatewayApi, listener, rule, verdicts
from harness import ingress
from harness.clients import Answer, host
from harness.manifests import HTTP, OTHER_HTTP, tcp

HOSTNAME = "soak.test"
CERTIFICATES, MOST_GUESTS, MOST_GATEWAYS = 3, 6, 2
# Guests use this port of a Service, so the answer tells whether their rule has matched.
GUEST_PORT = 81


@contextmanager
def opened(random, clusters):
    """Gives Gateways in the first cluster and Ingresses in the second. The CRDs go afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        certificates = [Certificate(Path(folder), HOSTNAME) for _ in range(CERTIFICATES)]
    first, second = map(GatewayApi, clusters)
    try:
        definitions.apply(first, "standard", *definitions.FOR_HTTP)
        yield [Gateways(random, first, certificates), Ingresses(random, second, certificates)]
    finally:
        second.clean()
        definitions.remove(first)


class Site:
    """Its standing rule takes every request on ports 80 and 443, whatever is edited.

    A guest is a further route or Ingress, with a host and a path of its own.
    """

    def __init__(self, random, api, certificates):
        self._random, self._api, self._certificates = random, api, certificates
        self.cluster = api.cluster
        ports = tcp(80, HTTP), tcp(GUEST_PORT, OTHER_HTTP)
        self._backends = [api.backend(*ports, ipFamilyPolicy="PreferDualStack") for _ in range(2)]
        # Each Secret has the certificate that it was given last.
        self._secrets = {api.make("Secret", **each.secret()): each for each in certificates[:2]}
        self._secret = next(iter(self._secrets))
        # Each guest has its host and its path. The former places are those since the last check.
        self._guests, self._former_places, self._made = {}, [], 0
        self._families = self._backends[0].get()["spec"]["ipFamilies"]
        self.trust = ssl.create_default_context(cadata="".join(it.text for it in certificates))

    def edit(self):
        """Returns what it did."""
        if len(self._guests) <= self._random.randrange(MOST_GUESTS) // 2:
            change = self._create_guest
        else:
            change = self._random.choice(self._changes())
        return f"{self.cluster.name}/{type(self).__name__}: {change()}"

    def delete_guests(self):
        while self._guests:
            self._delete_guest()

    def addresses(self):
        return self._addresses_of(self._standing)

    def check(self):
        """The proxy serves the last edits, and no longer what they have replaced."""
        for address in self.addresses():
            for place in self._guests.values():
                self._assert_reaches(OTHER_HTTP, address, *place)
            for place in (HOSTNAME, "/"), *self._former_places:
                self._assert_reaches(HTTP, address, *place)
            with self._secrets[self._secret].session(address):
                pass
        self._former_places.clear()

    def _changes(self):
        guests = [self._move_guest, self._delete_guest]
        return [*guests, self._change_backend, self._renew, self._change_secret]

    def _addresses_of(self, owner):
        addresses = owner.addresses()
        assert sorted(addresses) == sorted(self._families), f"{owner.name} has {addresses}"
        return [addresses[family] for family in self._families]

    def _assert_reaches(self, target, address, hostname, path, port=80):
        what = f"{hostname}{path} at {address} port {port}"
        with closing(HTTPConnection(address, port)) as connection:
            connection.sock = host.connect(address, port, timeout=4 * IMPATIENT)
            connection.request("GET", path, headers={"Host": hostname})
            try:
                answer = Answer.parse(connection.getresponse().read())
            except HTTPException as error:
                raise ConnectionError(f"{what}: {error!r}") from error
        assert answer.port == target, f"{what} reaches port {answer.port}, not {target}"
        assert answer.node.startswith(f"{self.cluster.name}-"), f"{answer.node} answers {what}"

    def _new_place(self):
        self._made += 1
        return f"guest-{self._made}.{HOSTNAME}", f"/{self._made}"

    def _a_backend(self):
        return self._random.choice(self._backends)

    def _create_guest(self):
        place = self._new_place()
        self._guests[self._make_guest(*place)] = place
        return f"create {place[0]}"

    def _move_guest(self):
        guest = self._random.choice(list(self._guests))
        self._former_places.append(old := self._guests[guest])
        self._guests[guest] = new = self._new_place()
        self._place_guest(guest, *new)
        return f"move {old[0]} to {new[0]}"

    def _delete_guest(self):
        guest = self._random.choice(list(self._guests))
        self._former_places.append(place := self._guests.pop(guest))
        guest.delete()
        return f"delete {place[0]}"

    def _renew(self):
        others = [each for each in self._certificates if each is not self._secrets[self._secret]]
        self._secrets[self._secret] = certificate = self._random.choice(others)
        self._secret.patch(**certificate.secret())
        return "renew the certificate"

    def _change_secret(self):
        self._secret = next(secret for secret in self._secrets if secret is not self._secret)
        self._use_secret()
        return "use the other Secret"


class Gateways(Site):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._ports, self._gateways = [], {}
        self._standing = self._api.gateway(*self._listeners())
        self._route = self._api.route(self._standing, rule(self._backends[0]))

    def fronts(self):
        """Each pair of address and port that the kernel must have."""
        ports = {self._standing: [80, 443, *self._ports]} | {each: [80] for each in self._gateways}
        return {(a, p) for each in ports for a in self._addresses_of(each) for p in ports[each]}

    def delete_guests(self):
        super().delete_guests()
        while self._gateways:
            self._delete_gateway()

    def check(self):
        for gateway in self._standing, *self._gateways:
            found = gateway.get()
            _assert_holds(found, found["status"]["conditions"], "Accepted", "Programmed")
        for route in self._route, *self._guests, *self._gateways.values():
            found = route.get()
            parents = found.get("status", {}).get("parents", [])
            assert len(parents) == 1, f"{route.name} has the statuses {parents}"
            _assert_holds(found, parents[0]["conditions"], "Accepted", "ResolvedRefs")
        attached = {each["attachedRoutes"] for each in self._standing.listeners().values()}
        assert attached == {1 + len(self._guests)}, f"{attached} routes are attached"
        for address, port in self.fronts():
            if port != 443:
                self._assert_reaches(HTTP, address, HOSTNAME, "/", port)
        super().check()

    def _changes(self):
        return [*super()._changes(), self._change_ports, self._come_or_go]

    def _listeners(self):
        secure = listener("HTTPS", 443, tls={"certificateRefs": [{"name": self._secret.name}]})
        return [listener(), secure, *(listener(port=port) for port in self._ports)]

    def _use_secret(self):
        self._standing.patch(spec={"listeners": self._listeners()})

    def _guest_spec(self, hostname, path):
        return {"hostnames": [hostname], "rules": [rule(self._a_backend(), path, GUEST_PORT)]}

    def _make_guest(self, *place):
        spec = {"parentRefs": [{"name": self._standing.name}]} | self._guest_spec(*place)
        return self._api.make("HTTPRoute", spec=spec)

    def _place_guest(self, guest, *place):
        guest.patch(spec=self._guest_spec(*place))

    def _change_backend(self):
        backends = self._random.sample(self._backends, self._random.randint(1, 2))
        weights = [self._random.randint(1, 9) for _ in backends]
        references = [
            {"name": backend.name, "port": 80, "weight": weight}
            for backend, weight in zip(backends, weights, strict=True)
        ]
        self._route.patch(spec={"rules": [{"backendRefs": references}]})
        return f"backends with the weights {weights}"

    def _change_ports(self):
        self._ports = self._random.sample(range(100, 110), self._random.randrange(3))
        self._standing.patch(spec={"listeners": self._listeners()})
        return f"further listeners {self._ports}"

    def _come_or_go(self):
        if len(self._gateways) > self._random.randrange(MOST_GATEWAYS):
            return self._delete_gateway()
        gateway = self._api.gateway()
        self._gateways[gateway] = self._api.route(gateway, rule(self._a_backend()))
        return "create a Gateway"

    def _delete_gateway(self):
        gateway = self._random.choice(list(self._gateways))
        gateway.delete()
        self._gateways.pop(gateway).delete()
        return "delete a Gateway"


class Ingresses(Site):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._standing = self._ingress(self._rule(None, "/"), tls=self._tls())

    def fronts(self):
        return {(address, port) for address in self.addresses() for port in (80, 443)}

    def check(self):
        for guest in self._guests:
            assert self._addresses_of(guest) == self.addresses()
        super().check()

    def _ingress(self, *rules, **spec):
        return self.cluster.ingress(*rules, ingressClassName="kindlb", **spec)

    def _rule(self, hostname, path, port=80):
        return ingress.rule(hostname, ingress.path(path, self._a_backend().name, port))

    def _tls(self):
        return [{"hosts": [HOSTNAME], "secretName": self._secret.name}]

    def _use_secret(self):
        self._standing.patch(tls=self._tls())

    def _make_guest(self, *place):
        return self._ingress(self._rule(*place, GUEST_PORT))

    def _place_guest(self, guest, *place):
        guest.patch(rules=[self._rule(*place, GUEST_PORT)])

    def _change_backend(self):
        self._standing.patch(rules=[self._rule(None, "/")])
        return "choose the backend anew"


def _assert_holds(found, conditions, *kinds):
    metadata = found["metadata"]
    current = [it for it in conditions if it.get("observedGeneration") == metadata["generation"]]
    holding = {kind for kind, (status, _) in verdicts(current).items() if status == "True"}
    assert holding >= set(kinds), f"{metadata['name']} has {conditions}"
