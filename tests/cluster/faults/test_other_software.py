"""Docker, another kindlb and other providers want what kindlb has."""

import re

from harness import engine
from harness.clients import host
from harness.daemon import ENGINE_USER, ROOT
from harness.reports import assert_pending, wait_for_warning
from harness.service import FINALIZER
from harness.specs import IPS
from harness.wait import eventually

from .support import statuses
from .support.addresses import IPV4_ONLY, next_for_docker
from .support.rig import NOTICED, addresses_of, web
from .support.traffic import Traffic


def test_a_service_gives_way_to_a_container_that_gets_its_address(rig, main):
    subnet = main.network.subnet()
    rig.serve(f"--pool={subnet[2]}-{subnet[200]}")
    bystander = web(main, annotations={IPS: str(subnet[200])}, **IPV4_ONLY)
    first, second = next_for_docker(main.network, 2)
    movable = web(main, annotations={IPS: first}, **IPV4_ONLY)
    insistent = web(main, annotations={IPS: second}, **IPV4_ONLY)
    addresses = addresses_of(bystander)
    assert addresses_of(movable, insistent) == [first, second]
    movable.annotate({IPS: None})

    def has_moved():
        assert movable.address() != first
        rig.check()

    with Traffic(addresses) as traffic:
        with engine.plain_container() as one:
            assert one.address() == first
            rig.loses_nothing("a container gets a Service's address", traffic, check=has_moved)
            wait_for_warning(movable, "AddressMoved", first, movable.address())
            assert host.http(movable.address()).node.startswith("main-")

            with engine.plain_container() as another:
                assert another.address() == second
                assert_pending(insistent, second)
                for container in one, another:
                    assert_reaches(container)
        rig.loses_nothing("a container frees a requested address", traffic)
    assert insistent.address() == second


def assert_reaches(container):
    address, hostname = container.address(), container.inspect()["Config"]["Hostname"]
    assert eventually(lambda: host.http(address, 8080, timeout=1), NOTICED).pod == hostname


def test_a_second_kindlb_names_the_first_and_touches_nothing(rig, main):
    first = rig.serve()
    addresses = addresses_of(web(main))
    elsewhere = main.workers[0].client().namespace

    with Traffic(addresses) as traffic:
        others = [
            rig.launcher.spawn(user=ROOT),
            rig.launcher.spawn(user=ENGINE_USER),
            rig.launcher.spawn(user=ENGINE_USER, namespace=elsewhere),
            rig.launcher.spawn("cleanup"),
        ]
        for other in others:
            assert other.wait() == 1
            assert re.search(rf"another kindlb .*\b{first.process.pid}\b", other.log())
        rig.loses_nothing("a second kindlb", traffic)


def test_it_backs_off_from_other_providers(rig, main):
    kindlb = rig.serve()
    contested = {manager: web(main, **IPV4_ONLY) for manager in statuses.PROVIDERS}
    bystander = web(main)
    addresses_of(*contested.values())
    theirs = {manager: str(main.network.subnet()[-10 - n]) for n, manager in enumerate(contested)}

    def has_backed_off():
        """The other providers insist, as controllers do."""
        for manager, service in contested.items():
            if service.addresses() != {"IPv4": theirs[manager]}:
                statuses.overwrite(service, theirs[manager], manager=manager)
        for service in contested.values():
            assert service.condition()["reason"] == "AnotherProvider"

    def versions():
        return [service.get()["metadata"]["resourceVersion"] for service in contested.values()]

    with Traffic(addresses_of(bystander)) as traffic:
        rig.loses_nothing("other providers write a status", traffic, check=has_backed_off)
    for manager, name in statuses.PROVIDERS.items():
        wait_for_warning(contested[manager], "AnotherProvider", name)
        kindlb.wait_for_log(f"{contested[manager].name}: {name} also writes")

    before = versions()
    # A new Service takes kindlb through several more rounds.
    main.service().reachable()
    assert versions() == before
    assert {manager: service.address() for manager, service in contested.items()} == theirs


def test_what_cloud_provider_kind_left_behind_is_taken_over(rig, main):
    rig.launcher.stop_all()
    # Its proxies are containers, so it publishes low addresses, which Docker may give out again.
    free, taken = str(main.network.subnet()[60]), main.workers[0].address()
    keeps, moves, deleted = (web(main, **IPV4_ONLY) for _ in range(3))
    for service, address in (
        (keeps, free),
        (moves, taken),
        (deleted, str(main.network.subnet()[61])),
    ):
        main.api.patch("services", service.name, {"metadata": {"finalizers": [FINALIZER]}})
        statuses.overwrite(service, address, manager="cloud-provider-kind")
    main.api.delete("services", deleted.name)

    kindlb = rig.serve()

    eventually(rig.check, NOTICED)
    assert keeps.address() == free
    assert moves.address() != taken
    for service in keeps, moves:
        assert host.http(service.address()).node.startswith("main-")
    assert "backing off" not in kindlb.log()
    assert kindlb.stop() == 0
    assert (keeps.ingress(), keeps.finalizers()) == ([], [])
