"""Which names a Service gets, and which it cannot take."""

import time
from datetime import datetime

import pytest

from harness.manifests import DUAL_STACK, unique
from harness.reports import wait_for_warning, warnings
from harness.wait import eventually, wait_for

from .support.objects import DOMAINS, HOSTNAME, claiming, own_name
from .support.reports import wait_for_names

pytestmark = pytest.mark.usefixtures("daemon")

FORBIDDEN = [
    "bank.example",
    "localhost",
    "shop.localhost",
    "test",
    "eviltest",
    "shop.test.example",
    "evilcorp.example",
    "corp.example.invalid",
    "192.0.2.66",
    ".test",
    "two..dots.test",
    "bank.example\n192.0.2.66 line.test",
    "bank.example\rreturn.test",
    "bank.example space.test",
    "bank.example\ttab.test",
    "bank.example#hash.test",
    "bank.example # kindlb.test",
    "bank.example\0nul.test",
    "bank.example\u2028separator.test",
    "\n# END kindlb\n#marker.test",
    f"{'x' * 64}.test",
    f"{'long.' * 60}test",
]


def test_a_name_answers_as_soon_as_there_is_an_address_and_goes_with_it(second, hosts, shell):
    service = second.service(**DUAL_STACK)
    name = own_name(second, service)

    for family, flag in ("IPv4", "--ipv4"), ("IPv6", "--ipv6"):
        service.address(family)
        assert hosts.curl(f"http://{name}", flag).pod == second.backends[0].name

    assert hosts.addresses(name) == set(service.addresses().values())
    wait_for_names(shell, "services", service, [name])

    service.delete()
    hosts.wait_for(name)


def test_external_dns_annotation_gives_names_in_test_and_in_each_domain(second, hosts, shell):
    names = [f"api.{domain}" for domain in ["test", *DOMAINS]]
    service = second.service(annotations={HOSTNAME: ", ".join(names)})
    address, own = service.address(), own_name(second, service)

    for name in names:
        assert hosts.curl(f"http://{name}").pod == second.backends[0].name
    wait_for_names(shell, "services", service, [own, *names])

    # The examples of external-dns end their names in a dot.
    service.annotate(claiming("Renamed.Test."))
    hosts.wait_for_only([own, "renamed.test"], address)

    service.annotate({HOSTNAME: None})
    hosts.wait_for_only([own], address)


def test_no_annotation_puts_another_name_or_other_text_in_the_file(second, hosts, shell):
    # A line break separates names as a comma does.
    service = second.service(annotations=claiming(*FORBIDDEN, "before.test\nafter.test"))
    allowed = [own_name(second, service), "before.test", "after.test"]

    hosts.wait_for_only(allowed, service.address())
    wait_for_names(shell, "services", service, allowed)


def test_a_wildcard_is_reported_and_not_written(second, hosts, shell):
    service = second.service(annotations=claiming("*.apps.test", "apps.test"))
    written = [own_name(second, service), "apps.test"]

    wait_for_warning(service, "NameNotWritten", "*.apps.test")
    hosts.wait_for_only(written, service.address())
    wait_for_names(shell, "services", service, written)

    def status_says_so():
        assert "*.apps.test" in shell.succeed("status").output

    eventually(status_says_so)
    assert "*.apps.test" in str(shell.status_of(service))


def test_the_older_of_two_claims_wins_even_if_it_comes_later(second, hosts, shell):
    # The older sorts last, so that the order of names cannot pass for the order of ages.
    older, name = second.service(name=unique("z")), "contested.test"
    born = datetime.fromisoformat(older.get()["metadata"]["creationTimestamp"]).timestamp()
    wait_for(lambda: time.time() >= born + 1, "the next second, since ages have no finer unit")
    newer = second.service(name=unique("a"), annotations=claiming(name))
    hosts.wait_for(name, newer.address())

    older.annotate(claiming(name))

    hosts.wait_for(name, older.address())
    wait_for_warning(newer, "NameConflict", name, older.name)
    wait_for_names(shell, "services", newer, [own_name(second, newer)])
    assert "NameConflict" not in dict(warnings(older))

    older.delete()
    hosts.wait_for(name, newer.address())
