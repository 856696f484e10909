"""A Service's name, as this machine's resolver finds it."""

import pytest

from harness.manifests import DUAL_STACK

from .support.objects import own_name
from .support.reports import wait_for_names

pytestmark = pytest.mark.usefixtures("daemon")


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
