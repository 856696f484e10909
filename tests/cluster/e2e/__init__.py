"""Kubernetes' own end-to-end tests.

They are the 17 of test/e2e/network/loadbalancer.go, and run on an IPv4 cluster with two workers,
from a client address outside the nodes' subnet. The step `kubernetes` fails on any other outcome
than docs/conformance.md lists, and if upstream's list differs from these 17. On two cores it takes
about 70 minutes, and five more for the first build.

To choose tests, use a lab of your own, which keeps their output in `e2e` in its folder:

    cargo build && netns/build e2e && netns/lab up
    netns/lab run pytest tests/cluster/e2e --step=kubernetes -k 'host-passthrough and not rolling'
"""

import pytest

# So that a failed assertion there shows its values too.
pytest.register_assert_rewrite(f"{__name__}.suite")
