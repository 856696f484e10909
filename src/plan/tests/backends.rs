use super::*;
use crate::model::EndpointState::{Draining, Ready};

const BOTH: [&str; 2] = ["172.18.0.2:30080", "172.18.0.3:30080"];
const HEALTH: u16 = 32_000;

fn serving(policy: Policy) -> World {
    let mut world = World::new();
    world.add("web").policy = policy;
    world.endpoints("web", &[("n0", Ready)]);
    world
}

#[test]
fn under_cluster_every_healthy_node_serves_while_there_is_any_endpoint() {
    let mut world = serving(Policy::Cluster);
    assert_eq!(world.backends("web"), BOTH);
    world.endpoints("web", &[("n0", Draining)]);
    assert_eq!(world.backends("web"), BOTH);
    world.endpoints("web", &[]);
    assert_eq!(world.backends("web"), [""; 0]);
}

#[test]
fn a_node_leaves_for_any_of_these_reasons() {
    let reasons: [fn(&mut World); 7] = [
        |world| world.health(NODES[0], 10256, ProbeResult::Down),
        |world| world.health(NODES[0], 10256, ProbeResult::Refused),
        |world| world.containers()[0].state = ContainerState::Paused,
        |world| drop(world.cluster().nodes.remove("n0")),
        |world| world.cluster().nodes.get_mut("n0").unwrap().leaving = true,
        |world| world.cluster().nodes.get_mut("n0").unwrap().excluded = true,
        |world| world.cluster().nodes.get_mut("n0").unwrap().addresses = vec![ip("172.18.0.99")],
    ];
    for (index, reason) in reasons.into_iter().enumerate() {
        let mut world = serving(Policy::Cluster);
        world.replan();
        reason(&mut world);
        assert_eq!(world.backends("web"), BOTH[1..], "reason {index}");
    }
}

#[test]
fn the_last_node_stays_until_it_is_silent() {
    for policy in [Policy::Cluster, Policy::Local { health_port: HEALTH }] {
        let mut world = serving(policy);
        world.health(NODES[0], HEALTH, ProbeResult::Up);
        world.health(NODES[1], 10256, ProbeResult::Down);
        assert_eq!(world.backends("web"), BOTH[..1]);

        world.health(NODES[0], HEALTH, ProbeResult::Down);
        assert_eq!(world.backends("web"), BOTH[..1]);
        world.health(NODES[0], 10256, ProbeResult::Down);
        assert_eq!(world.backends("web"), BOTH[..1]);
        assert_eq!(world.plan.clusters["a"].absent_nodes.keys().collect::<Vec<_>>(), ["n1"]);

        world.node_port(NODES[0], 10256, ProbeResult::Down);
        assert_eq!(world.backends("web"), [""; 0]);
    }
}

#[test]
fn a_cluster_with_nothing_on_the_health_port_gets_traffic() {
    let mut world = serving(Policy::Cluster);
    NODES.into_iter().for_each(|node| world.health(node, 10256, ProbeResult::Refused));
    assert_eq!(world.backends("web"), BOTH);
}

#[test]
fn a_restart_keeps_the_backends_until_their_probes_have_answered() {
    let mut world = serving(Policy::Cluster);
    world.health(NODES[1], 10256, ProbeResult::Down);
    world.replan();
    world.restart();
    assert_eq!(world.backends("web"), BOTH[..1]);
}

#[test]
fn under_local_a_draining_node_serves_until_a_ready_one_has_passed_its_probe() {
    let mut world = serving(Policy::Local { health_port: HEALTH });
    assert_eq!(world.backends("web"), [""; 0]);
    world.health(NODES[0], HEALTH, ProbeResult::Up);
    assert_eq!(world.backends("web"), BOTH[..1]);

    world.endpoints("web", &[("n0", Draining), ("n1", Ready)]);
    assert_eq!(world.backends("web"), BOTH[..1]);
    world.health(NODES[1], HEALTH, ProbeResult::Up);
    assert_eq!(world.backends("web"), BOTH[1..]);
}

#[test]
fn the_exclusion_label_is_blamed_with_the_command_that_removes_it() {
    let mut world = serving(Policy::Local { health_port: HEALTH });
    world.cluster().nodes.get_mut("n0").unwrap().excluded = true;
    let cure = "kubectl --context kind-a label node n0 node.kubernetes.io/exclude-from-external-load-balancers-";
    world.planned("web").assert_problem(Reason::UnAvailableLoadBalancer, cure);
    world.edit("web").policy = Policy::Cluster;
    assert_eq!(world.planned("web").problems, []);
}

#[test]
fn one_port_without_a_node_port_makes_the_service_passthrough() {
    let mut world = serving(Policy::Cluster);
    world.edit("web").ports.push(ServicePort { node_port: None, ..tcp(81) });
    assert_eq!(world.backends("web"), ["172.18.0.2:80", "172.18.0.3:80"]);
    assert_eq!(world.publish("web").ip_mode(), Some(IpMode::Vip));
}

#[test]
fn a_masquerading_forwarder_avoids_kube_proxys_second_check_of_the_ranges() {
    let mut world = serving(Policy::Cluster);
    world.forwarding.insert(
        "kind".into(),
        Forwarding { masquerades_as: vec![ip("172.18.0.5")], ..Default::default() },
    );
    world.edit("web").annotate("kindlb.dev/mode", "passthrough").source_ranges =
        vec!["172.18.0.1/32".into()];
    assert_eq!(world.backends("web"), BOTH);
    world.edit("web").ports[0].node_port = None;
    world.planned("web").assert_problem(Reason::SourceRangesIncomplete, "172.18.0.5/32");
}

#[test]
fn a_node_that_comes_back_joins_the_others_once_its_node_port_accepts() {
    let mut world = serving(Policy::Cluster);
    world.health(NODES[1], 10256, ProbeResult::Down);
    world.replan();
    world.health(NODES[1], 10256, ProbeResult::Up);
    assert_eq!(world.backends("web"), BOTH[..1]);
    world.accept(NODES[1]);
    assert_eq!(world.backends("web"), BOTH);
}

fn passing_through() -> World {
    let mut world = serving(Policy::Cluster);
    world.settings.mode = Mode::Passthrough;
    world.publish("web");
    world.replan();
    assert_eq!(world.after(1500).backends("web"), ["172.18.0.2:80", "172.18.0.3:80"]);
    world
}

#[test]
fn passthrough_too_waits_for_the_node_port_of_a_node_that_comes_back() {
    let mut world = passing_through();
    world.health(NODES[1], 10256, ProbeResult::Down);
    world.replan();
    world.health(NODES[1], 10256, ProbeResult::Up);
    assert_eq!(world.backends("web"), ["172.18.0.2:80"]);
    world.accept(NODES[1]);
    assert_eq!(world.backends("web"), ["172.18.0.2:80", "172.18.0.3:80"]);
}

#[test]
fn nothing_is_passed_through_to_a_cluster_that_boots_until_a_node_port_accepts() {
    let mut world = passing_through();
    NODES.into_iter().for_each(|node| world.node_port(node, 10256, ProbeResult::Down));
    for outcome in [ProbeResult::Down, ProbeResult::Refused, ProbeResult::Up] {
        NODES.into_iter().for_each(|node| world.health(node, 10256, outcome));
        assert_eq!(world.backends("web"), [""; 0]);
    }
    world.accept(NODES[1]);
    assert_eq!(world.backends("web"), ["172.18.0.3:80"]);
}

#[test]
fn passthrough_drops_syns_rather_than_refuse_them_once_its_endpoints_are_back() {
    let mut world = passing_through();
    world.endpoints("web", &[]);
    world.replan();
    world.endpoints("web", &[("n0", Ready)]);
    for _ in 0..2 {
        assert_eq!(world.backends("web").len(), 2);
        assert!(world.is_held("web"));
    }
}
