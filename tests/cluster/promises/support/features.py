"""What came after the first release: Gateways, Ingresses, pod mode and names."""

from cli.support.shell import Shell

from . import interface

# The help of a build that has the feature gives this fact. The first release accepts
# --gateway-channel and --enable-default-ingress, and serves neither kind.
SIGNS = {
    "gateways": "kindlb run --gateway-crds",
    "ingresses": "kindlb run --ingress-class",
    "pod mode": "kindlb run --mode accepts pod",
    "names": "kindlb run --names",
}


def offered_by(build):
    facts = interface.command_line(Shell(build, **interface.OFFLINE))
    return {feature for feature, sign in SIGNS.items() if sign in facts}
