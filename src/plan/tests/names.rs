use super::*;

fn named() -> World {
    let mut world = World::new();
    world.add("db").annotate("kindlb.dev/mode", "passthrough").selector.clear();
    world.slice("db", None, vec![Endpoint { address: "db.test".into(), ..Default::default() }]);
    world
}

fn answer(world: &mut World, addresses: &[&str]) {
    world
        .observations
        .names
        .insert("db.test".into(), Ok(addresses.iter().map(|address| ip(address)).collect()));
}

#[test]
fn a_name_is_forwarded_to_on_the_slices_port_in_its_own_family() {
    let mut world = named();
    assert!(world.planned("db").plan.readiness.hold_status);
    assert!(world.plan.clusters["a"].subscriptions.dns_names.contains("db.test"));
    answer(&mut world, &["192.0.2.7", "2001:db8::7"]);
    assert_eq!(world.backends("db"), ["192.0.2.7:8080"]);
    assert_eq!(world.planned("db").plan.mode, Mode::NodePort);
}

#[test]
fn one_forbidden_address_refuses_the_whole_name() {
    for (address, kind) in [
        ("127.0.0.53", "loopback"),
        ("::1", "loopback"),
        ("::ffff:127.0.0.1", "loopback"),
        ("169.254.169.254", "link-local"),
        ("fe80::1", "link-local"),
        ("224.0.0.1", "multicast"),
        ("ff02::1", "multicast"),
        ("0.0.0.0", "unspecified"),
        ("::", "unspecified"),
        ("255.255.255.255", "broadcast"),
        ("172.18.250.1", "kindlb's own"),
        ("172.18.7.7", "kindlb's own"),
    ] {
        let mut world = named();
        world.add_to("b", "other").ask("172.18.7.7");
        answer(&mut world, &["192.0.2.7"]);
        world.replan();
        answer(&mut world, &["192.0.2.7", address]);
        assert_eq!(world.backends("db"), [""; 0], "{address}");
        world.planned("db").assert_problem(Reason::EndpointRefused, kind);
    }
}

#[test]
fn the_last_good_answer_outlives_a_restart_while_dns_is_down() {
    let mut world = named();
    answer(&mut world, &["192.0.2.7"]);
    world.replan();
    world.restart();
    world.observations.names.insert("db.test".into(), Err("timed out".into()));
    assert_eq!(world.backends("db"), ["192.0.2.7:8080"]);
    world.planned("db").assert_problem(Reason::EndpointNotResolved, "timed out");
}

#[test]
fn a_new_name_that_does_not_resolve_never_inherits_the_old_ones_addresses() {
    let mut world = named();
    answer(&mut world, &["192.0.2.7"]);
    world.replan();
    let typo = Endpoint { address: "db.tset".into(), ..Default::default() };
    world.slice("db", None, vec![typo]);
    assert_eq!(world.backends("db"), [""; 0]);
}

#[test]
fn a_name_of_the_other_family_is_reported() {
    let mut world = named();
    answer(&mut world, &["2001:db8::7"]);
    world.planned("db").assert_problem(Reason::EndpointNotResolved, "no IPv4 address");
}
