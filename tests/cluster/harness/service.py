"""A Service in a cluster, and what kindlb writes about it."""

from .wait import eventually, wait_for

FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
REACHABLE = "kindlb.dev/Reachable"


def family_of(address):
    return "IPv6" if ":" in address else "IPv4"


class Service:
    def __init__(self, api, created):
        self.api = api
        self.name = created["metadata"]["name"]
        self.uid = created["metadata"]["uid"]

    def get(self):
        return self.api.get("services", self.name)

    def patch(self, **spec):
        self.api.patch("services", self.name, {"spec": spec})

    def annotate(self, annotations):
        self.api.patch("services", self.name, {"metadata": {"annotations": annotations}})

    def delete(self):
        """Returns once it is gone, so after kindlb has removed its finalizer."""
        self.api.delete("services", self.name)
        wait_for(lambda: not self.api.exists("services", self.name), f"{self.name} to go")

    def finalizers(self):
        return self.get()["metadata"].get("finalizers", [])

    def node_port(self, port=80, protocol="TCP"):
        ports = self.get()["spec"]["ports"]
        return next(p["nodePort"] for p in ports if (p["port"], p["protocol"]) == (port, protocol))

    def ingress(self):
        return self.get()["status"]["loadBalancer"].get("ingress", [])

    def addresses(self):
        """The published addresses by family, as they are now."""
        return {family_of(entry["ip"]): entry["ip"] for entry in self.ingress()}

    def address(self, family="IPv4"):
        """Waits for the address to be published."""
        return wait_for(lambda: self.addresses().get(family), f"an {family} address on {self.name}")

    def condition(self, kind=REACHABLE):
        conditions = self.get()["status"].get("conditions", [])
        return next((condition for condition in conditions if condition["type"] == kind), {})

    def reachable(self, family="IPv4"):
        """Waits until kindlb calls the Service reachable, and returns its address."""

        def check():
            condition = self.condition()
            assert condition.get("status") == "True", f"{self.name} is not reachable: {condition}"

        eventually(check)
        return self.address(family)

    def events(self):
        """Only kindlb's, because Kubernetes' own controllers warn of a new Service now and then."""
        selector = f"involvedObject.uid={self.uid},reportingComponent=kindlb"
        return self.api.list("events", fieldSelector=selector)

    def event(self, reason):
        """Waits for an Event."""
        return wait_for(
            lambda: next((event for event in self.events() if event["reason"] == reason), None),
            f"the Event {reason} on {self.name}",
        )
