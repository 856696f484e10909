use super::*;

/// The Service has been published without an endpoint, and now gets one.
fn just_ready(change: impl FnOnce(&mut Service)) -> World {
    let mut world = World::new();
    change(world.add("web"));
    world.publish("web");
    assert_eq!(world.after(60_000).frontends("web")[0].1.target, Target::Refused);
    world.endpoints("web", &[("n0", EndpointState::Ready)]);
    world
}

#[test]
fn a_syn_waits_from_the_first_ready_endpoint_until_a_node_port_accepts() {
    let mut world = just_ready(|_| {});
    assert!(world.is_held("web"));
    NODES.into_iter().for_each(|node| world.node_port(node, 30_080, ProbeResult::Refused));
    assert!(world.after(2000).is_held("web"));
    world.accept(NODES[1]);
    assert!(!world.is_held("web"));
    assert_eq!(world.backends("web"), ["172.18.0.3:30080"]);
}

#[test]
fn a_node_that_has_not_answered_gets_nothing_when_the_hold_ends() {
    let mut world = just_ready(|_| {});
    assert_eq!(world.backends("web").len(), 2);
    world.accept(NODES[0]);
    assert_eq!(world.backends("web"), ["172.18.0.2:30080"]);
}

#[test]
fn a_pod_that_does_not_listen_is_held_for_five_seconds_and_only_once() {
    let mut world = just_ready(|_| {});
    NODES.into_iter().for_each(|node| world.node_port(node, 30_080, ProbeResult::Refused));
    world.replan();
    assert_eq!(world.plan.expires, Some(world.now + Duration::from_secs(5)));
    assert!(world.after(4999).is_held("web"));
    for _ in 0..3 {
        assert!(!world.after(1).is_held("web"));
    }
}

#[test]
fn the_policy_local_is_held_while_its_health_check_lags_too() {
    for mode in ["nodeport", "passthrough"] {
        let mut world = just_ready(|service| {
            service.annotate("kindlb.dev/mode", mode).policy =
                Policy::Local { health_port: 32_000 };
        });
        world.health(NODES[0], 32_000, ProbeResult::Down);
        assert!(world.is_held("web") && world.after(1600).is_held("web"), "{mode}");
        world.health(NODES[0], 32_000, ProbeResult::Up);
        world.accept(NODES[0]);
        world.replan();
        assert!(!world.after(1500).is_held("web"), "{mode}");
        assert_eq!(world.backends("web").len(), 1);
    }
}

#[test]
fn an_endpoint_that_goes_again_ends_the_hold_and_a_datagram_is_never_held() {
    let mut world = just_ready(|_| {});
    assert!(world.is_held("web"));
    world.endpoints("web", &[]);
    assert_eq!(world.frontends("web")[0].1.target, Target::Refused);

    assert!(!just_ready(|service| service.ports[0].port = Port::udp(53)).is_held("web"));
}

#[test]
fn a_port_that_is_added_is_held_and_the_others_are_not() {
    let mut world = just_ready(|_| {});
    world.accept(NODES[0]);
    world.publish("web");
    world.edit("web").ports.push(tcp(81));
    let held = |world: &mut World| -> Vec<bool> {
        world.frontends("web").iter().map(|(_, it)| matches!(it.target, Target::Held(_))).collect()
    };
    assert_eq!(held(&mut world), [false, true]);
    world.node_port(NODES[0], 30_081, ProbeResult::Up);
    assert_eq!(held(&mut world), [false, false]);
}
