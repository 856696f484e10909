"""The second promise, for Gateways, Ingresses, pod mode and names.

What a release serves must be adopted whole. What it lacks waits in the cluster through the upgrade,
and must be served afterwards.
"""

import threading
from contextlib import ExitStack, contextmanager

import pytest

from cli.support.shell import Shell
from faults.support.rig import addresses_of, newcomer, web
from faults.support.traffic import Traffic
from gateway.support import definitions
from gateway.support.certificates import Certificate
from harness.clients import host
from harness.forwarders import each_forwarder
from harness.observe import helpers
from harness.wait import eventually, wait_for
from names.support.hosts import BEGIN, PLAIN, private_hosts
from names.support.objects import own_name

from .support import features, releases
from .support.releases import NEWEST
from .support.shop import INGRESS_HOST, TCP_PORT, Shop

EVERY_FEATURE = set(features.SIGNS)


@pytest.fixture(scope="module")
def _api(_main, _launcher):
    with definitions.installed(_main, _launcher, *definitions.FOR_HTTP, "tcproutes") as api:
        yield api


@pytest.fixture
def shop(_api, main, assert_nothing_left, tmp_path):
    """It is made once no daemon runs, which `assert_nothing_left` sees to."""
    certificate, authority = Certificate(tmp_path, INGRESS_HOST), tmp_path / "authority.pem"
    authority.write_text(certificate.text)
    yield Shop(_api, certificate, authority)
    _api.clean()


@pytest.fixture
def hosts(launcher):
    with private_hosts() as hosts:
        yield hosts
        launcher.stop_all()


@pytest.fixture
def offered(release):
    return features.offered_by(release)


@pytest.fixture
def old(release, offered, shop, hosts, main, serve):
    """The release's daemon, once it serves all of the shop that it can."""
    subnet = main.network.subnet()
    # Below the default pool, so that only what the release stored can bring an address back.
    flags = ["--keep-on-exit", f"--pool={subnet[-6000]}-{subnet[-5900]}"]
    flags += ["--names"] if "names" in offered else []
    daemon = serve(release, *flags, wrapper=hosts.wrapper)
    shop.wait_until_served(offered)
    if "names" in offered:
        eventually(lambda: shop.assert_answers_by_name(hosts))
    return daemon


@contextmanager
def never_missing(hosts, entries):
    """Fails if the hosts file lacks one of the entries at any look."""
    missed, ended = set(), threading.Event()

    def look():
        while not ended.wait(0.005):
            # The file is written in place, so one reading may catch it halfway.
            missed.update(entries - hosts.entries() - hosts.entries())

    thread = threading.Thread(target=look)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
    if missed:
        pytest.fail(f"these were gone for a while: {sorted({name for name, _ in missed})}")


def test_the_newest_release_and_this_build_offer_every_feature(launcher):
    """Or else a renamed flag would leave the other tests with nothing to adopt."""
    newest = releases.launcher_of(NEWEST, launcher.binary.parent)

    assert features.offered_by(newest) == features.offered_by(launcher) == EVERY_FEATURE


@each_forwarder
def test_this_build_adopts_what_the_release_served_and_serves_the_rest(
    launcher, main, shop, hosts, offered, old, serve, assert_nothing_left
):
    plain, deleted = web(main), web(main)
    addresses = addresses_of(plain, *([shop.pod_service] if "pod mode" in offered else []))
    deleted.reachable()
    if "names" in offered:
        hosts.wait_for(own_name(main, deleted), *deleted.addresses().values())
    named = hosts.entries()
    before, containers = shop.stored(offered), {helper.inspect()["Id"] for helper in helpers()}

    with Traffic(addresses) as traffic, ExitStack() as stack:
        # Unlike a proxied connection, that of a TCPRoute outlives the process.
        gateway = shop.gateway.addresses().values()
        streams = [stack.enter_context(host.connect(address, TCP_PORT)) for address in gateway]

        def assert_streams_echo():
            for stream in streams:
                stream.sendall(b"x")
                assert stream.recv(1) == b"x"

        assert_streams_echo()
        assert old.stop() == 0
        assert_streams_echo()
        assert named <= hosts.entries()
        main.api.delete("services", deleted.name)
        added = newcomer(main)
        new = serve(launcher, "--names", wrapper=hosts.wrapper)

        # Only this build can have named the one and let the other go.
        added.reachable()
        hosts.wait_for(own_name(main, added), *added.addresses().values())
        hosts.wait_for(own_name(main, deleted))
        wait_for(lambda: not main.api.exists("services", deleted.name), "the Service to go")
        shop.wait_until_served(EVERY_FEATURE)
        eventually(lambda: shop.assert_answers_by_name(hosts))
        assert_streams_echo()
        traffic.wait_until_steady()
    assert [attempt.error for attempt in traffic.take_attempts() if attempt.error] == []
    assert shop.stored(offered) == before
    assert containers <= {helper.inspect()["Id"] for helper in helpers()}
    others = {(own_name(main, it), at) for it in (plain, added) for at in it.addresses().values()}
    assert hosts.entries() == shop.entries() | others
    assert hosts.read().count(BEGIN) == 1

    assert new.stop() == 0
    assert_nothing_left([plain, added, shop.pod_service], but_for=["kindlb.dev/assigned-ips"])
    shop.assert_taken_back()
    assert hosts.read() == PLAIN


@each_forwarder
@pytest.mark.parametrize("release", [NEWEST], ids=[NEWEST[:7]], indirect=True)
def test_no_name_is_gone_for_a_moment(launcher, main, shop, hosts, old, serve):
    with never_missing(hosts, shop.entries()):
        assert old.stop() == 0
        serve(launcher, "--names", wrapper=hosts.wrapper)
        newcomer(main).reachable()
        eventually(lambda: shop.assert_answers_by_name(hosts))


def test_cleanup_removes_what_the_release_kept_of_them(
    launcher, main, shop, hosts, offered, old, assert_nothing_left
):
    plain = web(main)
    address, before = plain.reachable(), shop.stored(offered)
    assert old.stop() == 0
    assert host.http(address).node.startswith("main-")
    assert shop.stored(offered) == before
    assert (BEGIN in hosts.read()) == ("names" in offered)

    Shell(launcher, wrapper=hosts.wrapper).succeed("cleanup")

    assert_nothing_left([plain, shop.pod_service])
    shop.assert_taken_back()
    for thing in shop.gateway, shop.ingress:
        assert not thing.get()["metadata"].get("annotations")
    assert hosts.read() == PLAIN
