"""How soon new routes and Gateways answer, and what thousands of routes cost.

- `routes`: the next three, as one Gateway grows to 5,000 routes; also a new route among 5,000
  against one among 500.
- `route-memory`: resident memory with 1 and 5,000 routes, each with a path and two hostnames.
  Growth compares what 500 and 5,000 add in memory and processor time.
- `route-rates`: wrk visits all routes in random order, on as many hosts and then on one. Only here
  is kindlb confined as in proxies.py, and it keeps its threads.
- `new-route`: from the API's reply to the first 200, among 3,000, against that write's own time.
  Meanwhile a client asks the other routes at random, and errors are counted.
- `new-gateway`: from the request that creates a Gateway, whose route and pods are there, to the
  first 200 at the address that a watch gives.
- `route-burst`: eight clients create 1,000 routes, until all answer and are Accepted. "The writes
  alone" are the same, with one status write each, and no kindlb.
"""

import itertools
import random
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from statistics import median

from gateway.support.objects import listener, rule
from gateway.support.suite import CLASS
from harness.commands import run
from harness.wait import wait_for

from . import proxies, proxy_loads
from .creating import in_parallel
from .figures import Figure, Target
from .gateways import Asker, Statuses, address_in, is_accepted
from .growth import LINEAR
from .observe import milliseconds_since, processor_seconds, resident_bytes
from .proxies import GATEWAY, Proxy
from .proxy_traffic import compare, short_rounds
from .rounds import Comparison

# The other counts are shares of this one, which --routes sets.
MANY = 5000
FEW, SOME, BURST = 0.1, 0.6, 0.2
BURSTS = 3
# Between two changes, so that each finds kindlb and the API server at rest.
PAUSE = 0.15
# Each route has a name under both. The listener's hostname decides which of them is served.
ONE_HOST, MANY_HOSTS = "*.one.test", "*.many.test"


class Crowd:
    """One Gateway and its routes, each of which has a path of its own."""

    def __init__(self, stage):
        self.stage, self.api = stage, stage.gateways
        self.backend = self.api.pods()
        self.hosts, self.count = MANY_HOSTS, 0
        self.gateway = self.api.gateway(listener(hostname=self.hosts))

    def place(self, number):
        hostname = self.hosts.replace("*", f"r{number}" if self.hosts == MANY_HOSTS else "shop")
        return hostname, f"/r{number}/item"

    def create(self, api, number):
        hostnames = [ONE_HOST.replace("*", "shop"), MANY_HOSTS.replace("*", f"r{number}")]
        spec = {"parentRefs": [{"name": self.gateway.name}], "hostnames": hostnames}
        api.post("HTTPRoute", f"r{number}", spec | {"rules": [rule(self.backend, f"/r{number}")]})

    def grow_to(self, count):
        """Returns the seconds until all answered and had their status."""
        numbers, self.count = range(self.count, count), count
        with (
            Statuses(self.api, "HTTPRoute", is_accepted) as statuses,
            Asker(self.gateway.programmed()) as asker,
        ):
            start = time.monotonic()
            in_parallel(self.api, len(numbers), lambda own, at: self.create(own, numbers[at]))
            for number in numbers:
                asker.first_200(*self.place(number))
            for number in numbers:
                statuses.of(f"r{number}")
            return time.monotonic() - start

    def serve(self, hosts):
        self.hosts = hosts
        self.gateway.patch(spec={"listeners": [listener(hostname=hosts)]})
        with Asker(self.gateway.programmed()) as asker:
            asker.first_200(*self.place(self.count - 1))
        self.stage.wait_until_quiet()


@contextmanager
def _crowd(stage):
    """Gives kindlb and the crowd. The routes go first, or a stop would take back each status."""
    kindlb = stage.serve_gateways()
    try:
        yield kindlb, Crowd(stage)
    finally:
        stage.gateways.delete_every("HTTPRoute")


def everything(stage):
    """Grows one Gateway to 5,000 routes, and measures on the way."""
    with _crowd(stage) as (kindlb, crowd):
        growth = Growth(stage, kindlb, crowd)
        yield growth.first()
        growth.to(_share(stage, FEW))
        among_few = _new_routes(stage, crowd)
        growth.to(_share(stage, SOME))
        yield from _new_routes(stage, crowd, Target(most=2))
        growth.to(stage.routes)
        yield from growth.figures()
        yield _slowing(_new_routes(stage, crowd)[0], among_few[0], _share(stage, FEW))
        yield from _rates(stage, kindlb, crowd)


def memory(stage):
    with _crowd(stage) as (kindlb, crowd):
        growth = Growth(stage, kindlb, crowd)
        yield growth.first()
        growth.to(_share(stage, FEW))
        growth.to(stage.routes)
        yield from growth.figures()


def rates(stage):
    with _crowd(stage) as (kindlb, crowd):
        crowd.grow_to(stage.routes)
        yield from _rates(stage, kindlb, crowd)


def new_route(stage):
    with _crowd(stage) as (_, crowd):
        crowd.grow_to(_share(stage, SOME))
        yield from _new_routes(stage, crowd, Target(most=2))


def _share(stage, share):
    return round(stage.routes * share)


class Growth:
    """kindlb's memory at each size of a crowd, and its processor time for all routes until then."""

    def __init__(self, stage, kindlb, crowd):
        self._stage, self._pid, self._crowd = stage, kindlb.process.pid, crowd
        self._megabytes, self._seconds = {}, {}

    def first(self):
        self.to(1)
        self._seconds[1] = 0
        return self._resident("1 route", 1, Target(most=25))

    def to(self, count):
        earlier, before = self._seconds.get(self._crowd.count, 0), processor_seconds(self._pid)
        self._crowd.grow_to(count)
        self._stage.wait_until_quiet()
        self._seconds[count] = earlier + processor_seconds(self._pid) - before
        self._megabytes[count] = resident_bytes(self._pid) / 1e6

    def figures(self):
        few, many = _share(self._stage, FEW), self._stage.routes
        yield self._resident(f"{many:,} routes", many, Target(most=60))
        added = {count: size - self._megabytes[1] for count, size in self._megabytes.items()}
        for what, unit, at in (
            ("further memory", "MB", added),
            ("processor time", "s", self._seconds),
        ):
            # With very few routes the heap may not have grown at all.
            if at[few] > 0:
                measure = f"{what} for {many:,} new routes"
                yield Figure(measure, unit, GATEWAY, [at[many]], f"for {few:,}", [at[few]], LINEAR)

    def _resident(self, subject, count, target):
        return Figure("resident memory", "MB", subject, [self._megabytes[count]], target=target)


def _rates(stage, kindlb, crowd):
    """Another Gateway gets the very same requests, and has one route that matches them all."""
    one, pid = "with one", kindlb.process.pid
    # kindlb was not started confined, because its memory depends on the number of its threads.
    run("taskset", "--all-tasks", "--pid", *proxies.confined(stage)[1:], pid)
    sides = {GATEWAY: Proxy(pid, crowd.gateway.programmed()), one: proxies.gateway(stage, kindlb)}
    comparisons = [Comparison(GATEWAY, one, Target(least=0.95))]
    for hosts, where in (MANY_HOSTS, "as many hosts"), (ONE_HOST, "one host"):
        crowd.serve(hosts)
        places = [crowd.place(number) for number in range(crowd.count)]
        random.Random(0).shuffle(places)
        load = partial(proxy_loads.spread, places=places)
        what = f"requests with {crowd.count:,} routes on {where}"
        yield from compare(stage, what, "/s", load, sides, comparisons)


def _new_routes(stage, crowd, target=None):
    """Gives the time, and the errors on any route meanwhile. Each new route is deleted again."""
    measure = f"a new route among {crowd.count:,}, from the API's reply to its first 200"
    figure = Figure(measure, "ms", GATEWAY, against="creating it", target=target)
    address, numbers = crowd.gateway.programmed(), itertools.count(10**6)

    def one_round(_):
        number = next(numbers)
        start = time.monotonic()
        crowd.create(crowd.api, number)
        replied = time.monotonic()
        figure.values.append((asker.first_200(*crowd.place(number)) - replied) * 1000)
        figure.reference.append((replied - start) * 1000)
        time.sleep(PAUSE)
        crowd.api.call("DELETE", "HTTPRoute", f"r{number}")
        wait_for(lambda: asker.ask(*crowd.place(number)) != 200, "the route to go")
        time.sleep(PAUSE)

    stage.wait_until_quiet()
    with Asker(address) as asker, _asking_all(crowd, address) as errors:
        short_rounds(stage).repeat(one_round, [figure])
    errors += asker.errors
    if errors:
        print(f"errors while routes changed: {dict(Counter(errors))}", file=sys.stderr)
    measure = f"errors while routes come and go among {crowd.count:,}"
    return [figure, Figure(measure, "", GATEWAY, [len(errors)], target=Target(most=0))]


@contextmanager
def _asking_all(crowd, address):
    """Gives a list that gets each outcome other than 200."""
    errors, ended, chooser = [], threading.Event(), random.Random(0)

    def ask():
        with Asker(address) as asker:
            while not ended.wait(0.002):
                if (status := asker.ask(*crowd.place(chooser.randrange(crowd.count)))) != 200:
                    errors.append(status)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield errors
    finally:
        ended.set()
        thread.join()


def _slowing(among_many, among_few, few):
    reference = [median(among_few.values)] * len(among_many.values)
    measure, values = among_many.measure, among_many.values
    return Figure(measure, "ms", GATEWAY, values, f"among {few:,}", reference, LINEAR)


def new_gateway(stage):
    stage.serve_gateways()
    api, numbers = stage.gateways, itertools.count()
    backend = api.pods()
    measure = "Gateway with a route and ready pods created, to its first 200"
    figure = Figure(measure, "ms", GATEWAY, against="creating it", target=Target(most=10))

    def one_round(_):
        name = f"g{next(numbers)}"
        api.post("HTTPRoute", name, {"parentRefs": [{"name": name}], "rules": [rule(backend)]})
        time.sleep(2 * PAUSE)
        start = time.monotonic()
        api.post("Gateway", name, {"gatewayClassName": CLASS, "listeners": [listener()]})
        figure.reference.append(milliseconds_since(start))
        with Asker(addresses.of(name)) as asker:
            figure.values.append((asker.first_200() - start) * 1000)
        time.sleep(PAUSE)
        for kind in "HTTPRoute", "Gateway":
            api.call("DELETE", kind, name)

    wait_for(lambda: CLASS in api.names("GatewayClass"), "kindlb's GatewayClass")
    with Statuses(api, "Gateway", address_in) as addresses:
        return short_rounds(stage).repeat(one_round, [figure])


def burst(stage):
    count = _share(stage, BURST)
    measure = f"{count:,} routes created, to all answering with their status"
    figure = Figure(measure, "s", GATEWAY, against="the writes alone", target=Target(most=1.5))
    for _ in range(min(BURSTS, stage.rounds.most)):
        with _crowd(stage) as (_, crowd):
            crowd.gateway.programmed()
            stage.wait_until_quiet()
            figure.values.append(crowd.grow_to(count))
            status = crowd.api.call("GET", "HTTPRoute", "r0")["status"]
            crowd.api.delete_every("HTTPRoute")
            stage.launcher.stop_all()
            stage.wait_until_quiet()
            figure.reference.append(_writes_alone(crowd, count, status))
    return [figure]


def _writes_alone(crowd, count, status):
    """The least that any controller costs: a write of each status, which is the one kindlb gave."""

    def create_and_accept(api, number):
        crowd.create(api, number)
        api.call("PATCH", "HTTPRoute", f"r{number}/status", {"status": status})

    with Statuses(crowd.api, "HTTPRoute", is_accepted) as statuses:
        start = time.monotonic()
        in_parallel(crowd.api, count, create_and_accept)
        for number in range(count):
            statuses.of(f"r{number}")
        return time.monotonic() - start
