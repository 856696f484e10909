use super::*;
use crate::model::ProbeResult::{Down, Refused, Up};

const BOTH: [&str; 2] = ["172.18.0.2:30080", "172.18.0.3:30080"];

/// A Service that has been reachable for a minute.
fn working() -> World {
    let mut world = World::new();
    world.add("web");
    world.endpoints("web", &[("n0", EndpointState::Ready)]);
    NODES.into_iter().for_each(|node| world.accept(node));
    world.publish("web");
    world.after(60_000);
    world
}

impl World {
    fn condition(&mut self) -> (bool, String) {
        let condition = self.publish("web").condition.unwrap();
        (condition.reachable, condition.message)
    }

    fn everywhere(&mut self, node_port: u16, outcome: ProbeResult) {
        NODES.into_iter().for_each(|node| self.node_port(node, node_port, outcome));
    }

    fn web_slice(&mut self) -> &mut Slice {
        Arc::make_mut(self.cluster().slices.get_mut(&(name("web"), "slice".into())).unwrap())
    }
}

#[test]
fn a_node_whose_node_port_fails_leaves_for_udp_too_and_the_condition_stays_as_it_is() {
    let mut world = working();
    world.edit("web").ports.insert(0, ServicePort { port: Port::udp(53), ..tcp(53) });
    world.replan();
    let before = world.after(1500).publish("web");
    assert!(before.is_reachable());

    world.node_port(NODES[1], 30_080, Down);
    let web = world.planned("web");
    assert!(web.frontends.iter().all(|(_, frontend)| frontend.backends().len() == 1));
    assert_eq!(web.left_out[&ip(NODES[1])], "172.18.0.3:30080 does not answer");
    assert!(world.plan.clusters["a"].absent_nodes["n1"].contains("NodePorts"));
    assert_eq!(world.publish("web"), before);

    world.accept(NODES[1]);
    assert_eq!(world.backends("web"), BOTH);
}

#[test]
fn a_node_that_never_accepts_gets_no_traffic_and_is_waited_for_five_seconds() {
    let mut world = working();
    world.planner = Planner::default();
    world.edit("web").published = Published::default();
    world.node_port(NODES[1], 30_080, Refused);
    assert_eq!(world.backends("web"), BOTH[..1]);
    assert_eq!(
        world.after(4999).condition(),
        (false, "172.18.0.3:30080 refuses connections".into())
    );
    assert_eq!(world.plan.expires, Some(world.now + Duration::from_millis(1)));
    assert_eq!(world.after(1).condition(), (true, ANSWERS.into()));
}

#[test]
fn a_port_that_closes_everywhere_keeps_its_nodes_and_is_unreachable_until_it_opens() {
    let mut world = working();
    world.everywhere(30_080, Refused);
    let message = "no answer on port 80/tcp (172.18.0.2:30080 refuses connections); check that the pods listen on the Service's targetPort";
    assert_eq!(world.condition(), (false, message.into()));
    assert_eq!(world.backends("web"), BOTH);
    world.everywhere(30_080, Up);
    assert_eq!(world.condition(), (true, ANSWERS.into()));
}

#[test]
fn an_edit_of_the_target_port_has_the_node_ports_checked_again() {
    let mut world = working();
    world.replan();
    let before = world.plan.clusters["a"].subscriptions.probes.clone();
    world.replan();
    assert_eq!(world.plan.clusters["a"].subscriptions.probes, before);
    world.web_slice().ports[0].1 = Port::tcp(9);
    world.replan();
    let probe = Probe::Accepts(BOTH[0].parse().unwrap());
    assert_ne!(world.plan.clusters["a"].subscriptions.probes[&probe], before[&probe]);
}

#[test]
fn one_closed_port_is_named_and_leaves_the_service_reachable_also_across_a_restart() {
    for (port_name, observed) in
        [("", "172.18.0.2:30443 refuses connections"), ("https", "no ready endpoint has this port")]
    {
        let mut world = working();
        world.edit("web").ports.push(ServicePort { name: port_name.into(), ..tcp(443) });
        world.everywhere(30_443, Refused);
        assert!(!world.condition().0);
        let expected = (true, format!("the address answers, except on port 443/tcp ({observed})"));
        assert_eq!(world.after(5000).condition(), expected);

        let observations = world.observations.clone();
        world.restart();
        assert_eq!(world.condition(), expected);
        world.observations = observations;
        assert_eq!(world.after(2000).condition(), expected);
    }
}

#[test]
fn a_dual_stack_service_is_not_called_reachable_between_its_two_slices() {
    let mut world = working();
    for (container, last) in world.containers().iter_mut().zip(2..) {
        container.addresses.push(ip(&format!("fc00:f853:ccd:e793::{last}")));
    }
    world.planner = Planner::default();
    let web = world.edit("web");
    (web.families, web.published) = (Family::BOTH.to_vec(), Published::default());
    let second = Slice { family: Some(Family::V6), ..world.web_slice().clone() };
    let key = (name("web"), "second".to_owned());
    world
        .cluster()
        .slices
        .insert(key.clone(), Slice { endpoints: Vec::new(), ..second.clone() }.into());
    assert!(!world.publish("web").is_reachable());

    world.after(100).cluster().slices.insert(key, second.into());
    assert!(!world.publish("web").is_reachable());
    ["2", "3"].into_iter().for_each(|last| world.accept(&format!("fc00:f853:ccd:e793::{last}")));
    assert_eq!(world.condition(), (true, ANSWERS.into()));
}

#[test]
fn without_a_selector_the_node_port_decides_under_both_policies() {
    let placeholder = Endpoint { address: "192.192.192.192".into(), ..Default::default() };
    for policy in [Policy::Cluster, Policy::Local { health_port: 32_000 }] {
        for has_slice in [false, true] {
            let mut world = World::new();
            let web = world.add("web");
            (web.policy, web.ports[0].name) = (policy, "http".into());
            web.selector.clear();
            world.cluster().slices.clear();
            if has_slice {
                world.slice("web", Some(Family::V4), vec![placeholder.clone()]);
            }
            assert_eq!(world.publish("web").ingress, []);
            world.everywhere(30_080, Refused);
            assert_eq!(world.backends("web"), [""; 0]);
            assert_eq!(world.publish("web").condition.unwrap().reason, "NoEndpoints");

            world.everywhere(30_080, Up);
            assert_eq!((world.condition().0, world.backends("web").len()), (true, 2));
            world.health(NODES[0], 32_000, Down);
            world.health(NODES[1], 32_000, Up);
            assert_eq!(world.backends("web").len(), if policy == Policy::Cluster { 2 } else { 1 });

            let serving = world.backends("web");
            NODES.into_iter().for_each(|node| world.health(node, 10256, Down));
            assert_eq!(world.backends("web"), serving);
            world.everywhere(10256, Down);
            assert_eq!(world.backends("web"), [""; 0]);
        }
    }
}

#[test]
fn with_no_node_left_each_one_is_named_and_the_control_planes_label_is_not_blamed() {
    let mut world = working();
    world.cluster().nodes.get_mut("n0").unwrap().excluded = true;
    world.containers()[1].state = ContainerState::Paused;
    let expected =
        format!("no node can take traffic: n0 has the label {EXCLUSION_LABEL}, n1 is paused");
    assert_eq!(world.condition(), (false, expected));

    world.containers()[1].state = ContainerState::Running;
    world.health(NODES[1], 10256, Down);
    assert!(world.condition().1.contains("n1 fails the health check on port 10256"));
}

#[test]
fn the_condition_tells_a_pod_that_is_not_ready_from_no_pod() {
    let mut world = working();
    world.endpoints("web", &[]);
    assert_eq!(world.condition().1, "no endpoint is ready: the selector matches no running pod");
    world.web_slice().unready.push("web-1".into());
    assert_eq!(world.condition().1, "no endpoint is ready: web-1 is not ready");
}

#[test]
fn the_condition_says_when_the_source_ranges_leave_this_machine_out() {
    let mut world = working();
    world.edit("web").source_ranges = vec!["10.0.0.0/8".into()];
    let expected = "the address answers only its source ranges, which leave this machine out";
    assert_eq!(world.condition(), (true, expected.into()));
}

#[test]
fn a_restart_changes_nothing_where_the_api_server_drops_ip_mode() {
    let mut world = working();
    world.edit("web").published.ingress[0].ip_mode = None;
    let before = world.publish("web");
    world.restart();
    assert_eq!(world.publish("web"), before);
}

#[test]
fn probes_leave_room_for_a_short_affinity_to_expire() {
    let mut world = working();
    world.edit("web").affinity = Some(30);
    world.replan();
    let cadence =
        world.plan.clusters["a"].subscriptions.probes[&Probe::Accepts(BOTH[0].parse().unwrap())];
    assert!(
        matches!(cadence, Cadence::Paced { shortest_pause, .. } if shortest_pause.as_secs() > 30)
    );
}
