"""What a Service can say, against both forwarders.

These tests go further than Kubernetes' own, on a dual-stack cluster. Beside IPv6, they add:

- TCP and UDP in one Service, and the refusal of a closed port;
- source ranges for UDP, and no answer for other clients;
- the timeout of affinity, and clients that stay when a node comes or goes;
- an `ipMode` that follows a change to a Service without NodePorts;
- a rolling update that loses no connection, where upstream allows 5%;
- the client's exact address, also in the default mode;
- 60 connections in a row where only some nodes have endpoints.
"""

import pytest

# So that a failed assertion there shows its values too.
pytest.register_assert_rewrite(f"{__name__}.support")
