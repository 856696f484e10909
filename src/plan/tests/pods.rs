//! The mode `pod`.

use super::*;
use crate::model::EndpointState::{Draining, Ready};

fn endpoint(address: &str, node: Option<&str>, state: EndpointState) -> Endpoint {
    let pod = PodName { name: format!("pod-{address}"), uid: address.to_owned() };
    Endpoint { address: address.into(), pod: Some(pod), node: node.map(Into::into), state }
}

/// The Service `web` has a ready pod on each node.
fn world() -> World {
    let mut world = World::new();
    world.add("web").annotate("kindlb.dev/mode", " Pod ");
    world.pods(&[("10.244.0.5", Some("n0"), Ready), ("10.244.1.5", Some("n1"), Ready)]);
    world
}

impl World {
    fn pods(&mut self, pods: &[(&str, Option<&str>, EndpointState)]) {
        let endpoints = pods.iter().map(|(address, node, state)| endpoint(address, *node, *state));
        self.slice("web", Some(Family::V4), endpoints.collect());
    }

    fn ways(&mut self) -> Vec<String> {
        let (front, frontend) = &self.frontends("web")[0];
        let way = |it: &Backend| format!("{} via {}", it.shown_as(front), it.next_hop());
        frontend.backends().iter().map(way).collect()
    }

    fn address_is(&mut self, outcome: ProbeResult) {
        let front = self.frontends("web")[0].0;
        self.observations.probes.insert(Probe::Accepts(front.socket()), outcome);
    }
}

const BOTH: [&str; 2] = ["10.244.0.5:8080 via 172.18.0.2", "10.244.1.5:8080 via 172.18.0.3"];

#[test]
fn neither_node_ports_nor_kube_proxy_nor_the_exclusion_label_matter() {
    let mut world = world();
    world.edit("web").ports[0].node_port = None;
    world.edit("web").policy = Policy::Local { health_port: 32_000 };
    world.health(NODES[0], 10256, ProbeResult::Refused);
    world.cluster().nodes.get_mut("n1").unwrap().excluded = true;
    assert_eq!(world.ways(), BOTH);
    assert!(world.publish("web").ingress.is_empty());

    world.address_is(ProbeResult::Up);
    let published = world.publish("web");
    assert!(published.is_reachable());
    assert_eq!(published.ip_mode(), Some(IpMode::Proxy));
    assert_eq!(world.planned("web").pod_names.len(), 2);
}

#[test]
fn terminating_pods_serve_only_while_none_is_ready() {
    let mut world = world();
    world.pods(&[("10.244.0.5", Some("n0"), Draining), ("10.244.1.5", Some("n1"), Ready)]);
    assert_eq!(world.ways(), BOTH[1..]);
    world.pods(&[("10.244.0.5", Some("n0"), Draining), ("10.244.1.5", Some("n1"), Draining)]);
    assert_eq!(world.ways(), BOTH);
}

#[test]
fn a_node_loses_its_pods_when_it_stops_or_falls_silent_and_not_for_its_kube_proxy() {
    let mut world = world();
    world.health(NODES[0], 10256, ProbeResult::Down);
    world.node_port(NODES[0], 10256, ProbeResult::Up);
    assert_eq!(world.ways(), BOTH);
    world.node_port(NODES[0], 10256, ProbeResult::Down);
    assert_eq!(world.ways(), BOTH[1..]);

    world.containers()[1].state = ContainerState::Paused;
    assert_eq!(world.ways(), BOTH[..1]);
    world.containers()[0].state = ContainerState::Stopped;
    world
        .planned("web")
        .assert_problem(Reason::UnAvailableLoadBalancer, "n0 is stopped, n1 is paused");
}

#[test]
fn an_endpoint_without_a_node_goes_by_its_address() {
    let mut world = world();
    world.cluster().nodes.get_mut("n1").unwrap().pod_ranges =
        vec!["10.244.1.0/24".parse().unwrap()];
    for (address, hop, keeps_clients) in [
        ("10.244.1.5", NODES[1], true),
        ("10.99.0.1", NODES[0], true),
        (NODES[1], NODES[1], true),
        ("172.18.0.77", "172.18.0.77", false),
    ] {
        world.pods(&[(address, None, Ready)]);
        assert_eq!(world.ways(), [format!("{address}:8080 via {hop}")]);
        assert_eq!(world.frontends("web")[0].1.keeps_clients, keeps_clients, "{address}");
    }
}

#[test]
fn no_endpoint_leads_to_loopback_a_link_local_address_or_a_balancer() {
    let mut world = world();
    let own = world.planned("web").addresses[0].to_string();
    for address in ["127.0.0.1", "169.254.1.1", &own] {
        world.pods(&[(address, Some("n0"), Ready)]);
        assert_eq!(world.ways(), [""; 0]);
        let problem = world.planned("web").plan.readiness.problem.unwrap();
        assert_eq!(problem.reason, Reason::EndpointRefused);
    }
}

#[test]
fn a_new_pod_of_the_same_name_and_address_is_another_backend() {
    let mut world = world();
    let before = world.frontends("web");
    let mut successor = endpoint("10.244.0.5", Some("n0"), Ready);
    successor.pod.as_mut().unwrap().uid = "new".into();
    world.slice("web", Some(Family::V4), vec![successor]);
    assert!(!before[0].1.backends().contains(&world.frontends("web")[0].1.backends()[0]));
}

#[test]
fn only_silence_makes_the_condition_name_nodeport() {
    for (outcome, names_it) in [(ProbeResult::Down, true), (ProbeResult::Refused, false)] {
        let mut world = world();
        world.address_is(outcome);
        let condition = world.after(3000).publish("web").condition.unwrap();
        assert!(!condition.reachable);
        assert_eq!(condition.message.contains("nodeport"), names_it, "{condition:?}");
    }
}

#[test]
fn the_routing_of_each_earlier_mode_stays_even_across_a_restart() {
    let mut world = world();
    world.publish("web");
    world.edit("web").ports[0].node_port = None;
    world.edit("web").annotate("kindlb.dev/mode", "passthrough");
    // The pods stand in until kube-proxy knows the address.
    assert_eq!(world.ways(), BOTH);
    world.publish("web");
    world.publish("web");
    assert_eq!(world.after(2000).backends("web"), ["172.18.0.2:80", "172.18.0.3:80"]);

    world.restart();
    world.edit("web").ports[0].node_port = Some(30_080);
    world.edit("web").annotate("kindlb.dev/mode", "nodeport");
    assert_eq!(world.backends("web"), ["172.18.0.2:30080", "172.18.0.3:30080"]);
    assert_eq!(world.frontends("web")[0].1.routing, Routing::TO_NODES.and(Routing::TO_PODS));
}

#[test]
fn clients_keep_their_address_wherever_a_pod_could_see_it() {
    let local = Policy::Local { health_port: 32_000 };
    for (mode, policy, keeps) in [
        ("nodeport", Policy::Cluster, false),
        ("nodeport", local, true),
        ("passthrough", Policy::Cluster, true),
        ("pod", Policy::Cluster, true),
    ] {
        let mut world = world();
        world.edit("web").annotate("kindlb.dev/mode", mode).policy = policy;
        assert_eq!(world.frontends("web")[0].1.keeps_clients, keeps, "{mode}");
    }
}

#[test]
fn the_pods_of_a_removed_node_get_nothing_although_they_still_count_as_ready() {
    let mut world = world();
    world.containers().remove(0);
    assert_eq!(world.ways(), BOTH[1..]);
}

#[test]
fn a_pod_on_its_nodes_network_is_not_looked_for_in_the_cluster_that_got_its_address() {
    let mut world = world();
    world.pods(&[("172.18.0.9", Some("n0"), Ready)]);
    let stranger = Container { addresses: vec![ip("172.18.0.9")], ..Default::default() };
    world.inventory.clusters.get_mut("b").unwrap().nodes.push(stranger);
    assert_eq!(world.ways(), [""; 0]);
    world
        .planned("web")
        .assert_problem(Reason::UnAvailableLoadBalancer, "belongs to the cluster b");
}
