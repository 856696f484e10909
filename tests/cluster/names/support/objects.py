"""Objects that claim names."""

HOSTNAME = "external-dns.alpha.kubernetes.io/hostname"
# The shared daemon has each as a `--domain`.
DOMAINS = ["corp.example", "dev.invalid"]


def own_name(cluster, thing):
    """The name that every Service and Gateway gets."""
    return f"{thing.name}.default.{cluster.name}.test"


def claiming(*names):
    """The annotations that ask for these names."""
    return {HOSTNAME: ",".join(names)}
