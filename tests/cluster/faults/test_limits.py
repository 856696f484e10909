"""A Service past a limit gets an Event, and the others go on."""

from contract.support.dns import with_own_resolver
from contract.support.endpoints import READY, Slice
from harness.clients import host
from harness.manifests import tcp
from harness.reports import wait_for_warning
from harness.wait import wait_for

from .support.large_dns import LargeNameServer
from .support.rig import addresses_of, web
from .support.traffic import Traffic

RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
# With neither, kube-proxy has little to do for a large Service.
IDLE = {"app": "nobody", "allocateLoadBalancerNodePorts": False}


def ranges(count):
    return ",".join(f"10.{index // 256}.{index % 256}.0/24" for index in range(count))


def test_ports_source_ranges_and_annotations(rig, main, second):
    rig.serve()

    with Traffic(addresses_of(web(main))) as traffic:
        ports = second.service(*map(tcp, range(1, 1002)), **IDLE)
        sources = second.service(annotations={RANGES: ranges(1001)})
        annotation = second.service(annotations={"kindlb.dev/ips": "1" * (64 * 1024 + 1)})
        at_the_limit = second.service(annotations={RANGES: f"{ranges(999)},172.16.0.0/12"})

        wait_for_warning(ports, "LimitExceeded", "1000 ports")
        wait_for_warning(sources, "InvalidSourceRanges", "1000 ranges")
        wait_for_warning(annotation, "AllocationFailed", "65536 bytes")
        assert ports.ingress() == annotation.ingress() == []
        assert host.http(at_the_limit.reachable()).node.startswith("second-")

        for service in ports, sources, annotation, at_the_limit:
            service.delete()
        rig.loses_nothing("Services past their limits", traffic)


def test_names_and_their_addresses(rig, second, tmp_path):
    unused = [str(second.network.subnet()[1000 + index]) for index in range(65)]
    names = [f"host-{index}.lab.test" for index in range(65)]

    def named(*names):
        service = second.service(selector=None)
        Slice(second, service, "FQDN", [{"addresses": [n], "conditions": READY} for n in names])
        return service

    def backend_count(service):
        frontend = rig.kernel().frontends().get((service.address(), "tcp", 80))
        return frontend and len(frontend.backends)

    with LargeNameServer() as dns:
        dns.set("many.lab.test", *unused, ttl=300)
        for name, address in zip(names, unused, strict=True):
            dns.set(name, address, ttl=300)
        rig.launcher.stop_all()
        with_own_resolver(tmp_path, rig.serve)
        many_names, many_addresses = named(*names), named("many.lab.test")

        wait_for_warning(many_names, "LimitExceeded", "first 64 endpoint names")
        wait_for_warning(many_addresses, "LimitExceeded", "first 64 addresses")
        for service in many_names, many_addresses:
            wait_for(lambda service=service: backend_count(service) == 64, "64 backends")
        assert host.http(web(second).reachable()).node.startswith("second-")
        assert rig.kindlb.stop() == 0
