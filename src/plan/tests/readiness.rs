use super::*;
use crate::model::State;

fn with_pods() -> World {
    let mut world = World::new();
    world.add("web");
    world.endpoints("web", &[("n0", EndpointState::Ready)]);
    world
}

#[test]
fn the_first_status_waits_until_every_node_port_accepts() {
    let mut world = with_pods();
    world.accept(NODES[0]);
    assert_eq!(world.publish("web"), Published::default());
    world.accept(NODES[1]);
    let published = world.publish("web");
    assert!(published.is_reachable() && published.finalizer && published.ingress.len() == 1);
}

#[test]
fn it_waits_two_seconds_at_most_and_then_says_what_is_silent() {
    let mut world = with_pods();
    world.replan();
    assert_eq!(world.plan.expires, Some(world.now + Duration::from_secs(2)));
    assert_eq!(world.after(1999).publish("web").ingress, []);
    let published = world.after(1).publish("web");
    assert_eq!(published.ingress.len(), 1);
    assert!(published.condition.unwrap().message.contains("172.18.0.2:30080"));
    assert_eq!(world.plan.expires, None);
}

#[test]
fn a_missing_slice_is_waited_for_and_an_empty_one_is_not() {
    let mut world = with_pods();
    world.cluster().slices.clear();
    assert_eq!(world.publish("web").ingress, []);
    world.endpoints("web", &[]);
    let published = world.publish("web");
    assert_eq!(
        (published.ingress.len(), published.condition.unwrap().reason.as_str()),
        (1, "NoEndpoints")
    );
}

#[test]
fn udp_is_reachable_after_kube_proxys_sync_period_and_again_after_an_edit() {
    let mut world = with_pods();
    world.edit("web").ports[0].port = Port::udp(53);
    assert!(!world.publish("web").is_reachable());
    assert!(world.after(1500).publish("web").is_reachable());
    world.edit("web").ports[0].node_port = Some(31_000);
    assert!(!world.publish("web").is_reachable());
    assert!(world.after(1500).publish("web").is_reachable());
}

#[test]
fn passthrough_is_published_at_once_and_probed_through_its_own_address() {
    let mut world = with_pods();
    world.settings.mode = Mode::Passthrough;
    let address = world.publish("web").addresses().next().unwrap();
    world.replan();
    assert!(!world.after(1500).publish("web").is_reachable());
    let front = SocketAddr::new(address, 80);
    let on_all_nodes = Probe::AcceptsInARow(front, 16);
    for (probe, is_reachable) in [(Probe::Accepts(front), false), (on_all_nodes, true)] {
        world.observations.probes.insert(probe, ProbeResult::Up);
        assert_eq!(world.publish("web").is_reachable(), is_reachable);
    }
    NODES.into_iter().for_each(|node| world.node_port(node, 30_080, ProbeResult::Down));
    world.health(NODES[1], 10256, ProbeResult::Down);
    assert!(world.after(60_000).publish("web").is_reachable());
    world.health(NODES[1], 10256, ProbeResult::Up);
    world.accept(NODES[1]);
    world.observations.probes.remove(&on_all_nodes);
    assert!(world.publish("web").is_reachable());
    world.observations.probes.insert(Probe::Accepts(front), ProbeResult::Down);
    assert!(!world.publish("web").is_reachable());
}

#[test]
fn passthrough_waits_five_seconds_for_a_late_node_and_is_degraded_until_it_answers() {
    let mut world = with_pods();
    world.settings.mode = Mode::Passthrough;
    let front = SocketAddr::new(world.publish("web").addresses().next().unwrap(), 80);
    let on_all_nodes = Probe::AcceptsInARow(front, 16);
    world.replan();
    world.after(1500).replan();
    world.observations.probes.insert(Probe::Accepts(front), ProbeResult::Up);
    world.observations.probes.insert(on_all_nodes, ProbeResult::Down);
    let state = |world: &mut World| world.planned("web").plan.readiness.health.state;

    assert_eq!(state(world.after(3499)), State::Pending);
    assert_eq!(state(world.after(1)), State::Degraded);
    world.observations.probes.insert(on_all_nodes, ProbeResult::Up);
    assert_eq!(state(&mut world), State::Ready);
}

#[test]
fn passthrough_is_not_published_before_it_has_its_slices() {
    let mut world = World::new();
    world.settings.mode = Mode::Passthrough;
    world.add("web");
    world.cluster().slices.clear();
    assert_eq!(world.publish("web").ingress, []);
    world.endpoints("web", &[("n0", EndpointState::Ready)]);
    assert_eq!(world.publish("web").ingress.len(), 1);
}

#[test]
fn a_late_first_status_does_not_call_passthrough_reachable() {
    let mut world = with_pods();
    world.settings.mode = Mode::Passthrough;
    world.replan();
    assert!(!world.after(5000).publish("web").is_reachable());
}

#[test]
fn a_restart_does_not_flap_the_condition_but_does_check_it() {
    let mut world = with_pods();
    NODES.into_iter().for_each(|node| world.accept(node));
    let before = world.publish("web");
    world.restart();
    assert_eq!(world.publish("web"), before);
    assert!(!world.after(2000).publish("web").is_reachable());
}

#[test]
fn a_forwarder_that_fails_leaves_the_status_as_it_was() {
    let mut world = World::new();
    world.add("web");
    let before = world.publish("web");
    world.edit("web").ask("172.18.7.7");
    let failed = Provisioning {
        failure: Some(Reason::SyncLoadBalancerFailed.because("no")),
        ..Default::default()
    };
    let planned = world.planned("web");
    let after = status::serving(world.edit("web"), &planned.balancer, &planned.plan, &failed);
    assert_eq!(
        (after.ingress, after.condition.unwrap().reason.as_str()),
        (before.ingress, "SyncLoadBalancerFailed")
    );
}

#[test]
fn passthrough_refuses_datagrams_until_kube_proxy_knows_the_address_and_not_again_after_that() {
    let mut world = with_pods();
    world.edit("web").ports[0] = ServicePort { port: Port::udp(53), node_port: None, ..tcp(53) };
    assert!(world.after(5000).is_held("web"));
    world.publish("web");
    world.replan();
    assert!(world.after(1499).is_held("web"));
    assert!(!world.after(1).is_held("web"));
    world.restart();
    assert_eq!((world.is_held("web"), world.backends("web").len()), (false, 2));
}

#[test]
fn passthrough_drops_syns_until_kube_proxy_knows_the_address_and_not_again_after_that() {
    let mut world = with_pods();
    world.settings.mode = Mode::Passthrough;
    assert!(world.is_held("web"));
    world.after(5000).publish("web");
    world.replan();
    assert!(world.after(1499).is_held("web"));
    assert!(!world.after(1).is_held("web"));

    world.edit("web").ports.push(tcp(81));
    assert!(!world.is_held("web"));
    world.restart();
    assert!(!world.is_held("web"));
}

#[test]
fn node_ports_that_accept_stand_in_for_passthrough_and_do_not_make_it_reachable() {
    let mut world = with_pods();
    world.settings.mode = Mode::Passthrough;
    world.accept(NODES[1]);
    let address = world.publish("web").addresses().next().unwrap();
    let through_address = Probe::Accepts(SocketAddr::new(address, 80));
    world.replan();

    assert_eq!(world.after(1499).backends("web"), ["172.18.0.3:30080"]);
    assert!(!world.plan.clusters["a"].subscriptions.probes.contains_key(&through_address));
    assert_eq!(world.after(1).backends("web"), ["172.18.0.3:80"]);
    assert!(world.plan.clusters["a"].subscriptions.probes.contains_key(&through_address));
    assert!(!world.publish("web").is_reachable());
}

#[test]
fn a_change_to_passthrough_keeps_the_node_ports_until_kube_proxy_knows_the_address() {
    for port in [Port::tcp(80), Port::udp(80)] {
        let mut world = with_pods();
        world.edit("web").ports[0].port = port;
        world.replan();
        world.after(5000).publish("web");
        let before = world.frontends("web");

        world.settings.mode = Mode::Passthrough;
        assert_eq!(world.publish("web").ip_mode(), Some(IpMode::Vip));
        world.replan();
        assert_eq!(world.after(1499).frontends("web")[0].1.target, before[0].1.target);
        assert_eq!(world.after(1).backends("web"), ["172.18.0.2:80", "172.18.0.3:80"]);
    }
}

#[test]
fn node_ports_do_not_stand_in_again_which_would_end_the_open_connections() {
    for restarts in [false, true] {
        let mut world = with_pods();
        world.settings.mode = Mode::Passthrough;
        world.publish("web");
        world.replan();
        world.after(1500).replan();

        world.endpoints("web", &[]);
        world.publish("web");
        if restarts {
            world.restart();
            NODES.into_iter().for_each(|node| world.health(node, 10256, ProbeResult::Up));
        }
        world.replan();
        NODES.into_iter().for_each(|node| world.accept(node));
        world.endpoints("web", &[("n0", EndpointState::Ready)]);
        assert_eq!(world.frontends("web")[0].1.routing, Routing::TO_NODES);
    }
}

#[test]
fn a_hold_is_taken_over_as_a_hold_in_both_stored_formats() {
    let as_format_1 = |frontend: &mut Frontend| {
        frontend.target = Target::to(frontend.backends().to_vec());
        frontend.sources = Sources::nobody();
    };
    for rewrite in [(|_| {}) as fn(&mut Frontend), as_format_1] {
        let mut world = with_pods();
        world.settings.mode = Mode::Passthrough;
        world.publish("web");
        let mut stored = Vec::from_iter(world.plan.frontends("kind"));
        stored.iter_mut().for_each(|(_, frontend)| rewrite(frontend));
        world.planner = Planner::default();
        world.planner.adopt(stored.into_iter().collect());

        assert!(world.is_held("web"));
        assert!(!world.after(1500).is_held("web"));
        assert_eq!(world.frontends("web")[0].1.sources, Sources::Anyone);
    }
}
