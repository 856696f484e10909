"""Drives the real kindlb against real kind clusters. docs/testing.md says how to run a test.

The fixtures are in conftest.py. The first run creates the shared clusters and leaves them up, so
later runs start in seconds. A test looks like this:

    def test_dns_answers_a_pod(kindlb, main, family):
        address = main.service(udp(53), ipFamilies=[family]).reachable(family)
        assert main.backends[0].client().udp(address, 53).port == UDP

- A test runs under the host forwarder. `@container_forwarder` gives it the other, and
  `@each_forwarder` both. Repeat a test only for what the forwarders do in different ways, and no
  repeated test covers yet.
- steps.py puts each test in one step, by its path or else by the mark `extended`, which a run under
  the container forwarder implies. The mark `essential` puts it in `cluster` regardless. That step
  has about six minutes, so check its durations.
- Use `wait_for` and `eventually`. Sleep only where time is under test, and assert no speed.
- Create all of a test's Services before waiting for any, since each wait may last a sync of
  kube-proxy.
- The condition, Events, `status` and the log are written apart, so wait for each one that you
  assert. A new Service's first condition is often False, so wait for the reason that you expect.
- `cluster.temporary` costs up to a minute, so let one prove several things, and mark its test
  `extended`. Where no API server is needed, a `hollow_node` starts in a second.
- A fault test gets a Service in each mode from `every_mode`, and `rig.check` compares their rules
  with the cluster.
- Debian 12's `nft` crashes on sets that Debian 13's has made, so read a container's rules with
  `container.run("nft", ...)`.
"""
