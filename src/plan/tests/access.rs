use super::*;
use crate::plan::access::choice::{ForwarderChoice, choose_forwarder, unrouted_access};
use crate::plan::access::slots::Gate;
use crate::plan::access::{SlotStatus, connect, provision};

const PORTMAP: &str = "127.0.0.1:40000";

fn options() -> Options {
    Options {
        forwarder: None,
        access: None,
        port_mapping: false,
        clusters: ClusterFilter::default(),
        settings: Settings::default(),
        forwarder_image: None,
        listen_address: ip("127.0.0.1"),
        keep_on_exit: false,
        metrics_address: None,
    }
}

/// A Service on 172.18.7.7 with one pod, whose port 80 is also the host port 8080.
fn with_host_port(ranges: &[&str]) -> World {
    let mut world = World::new();
    let web = world.add("web").ask("172.18.7.7").annotate("kindlb.dev/host-ports", "80:8080");
    web.source_ranges = ranges.iter().map(|range| (*range).to_owned()).collect();
    world.endpoints("web", &[("n0", EndpointState::Ready)]);
    world
}

fn provisioned(
    world: &mut World,
    access: Access,
    listen: &str,
) -> (Provisioning, Vec<ListenerSpec>, Gate) {
    let subnets = [subnet("172.18.0.0/16")];
    let path = access_path(access, &subnets, listen);
    let web = world.planned("web");
    let (provisioning, listeners) = provision(&web, &path, |_| match access {
        Access::Direct => SlotStatus::NotNeeded,
        Access::Tunnel | Access::Portmap => SlotStatus::Published(PORTMAP.parse().unwrap()),
    });
    (provisioning, listeners, path.slots(&web)[0].1)
}

fn upstreams(listener: &ListenerSpec) -> String {
    text::join(&listener.relay.upstreams, " ")
}

#[test]
fn a_tunnel_admits_only_this_machine_and_only_if_the_ranges_admit_the_gateway() {
    for (range, is_admitted, expected_gate) in
        [("172.18.0.1/32", true, Gate::Open), ("10.0.0.0/8", false, Gate::Closed)]
    {
        let (provisioning, listeners, gate) =
            provisioned(&mut with_host_port(&[range]), Access::Tunnel, "127.0.0.1");
        let tunnel = &listeners[0];
        assert_eq!((tunnel.kind, upstreams(tunnel)), (ListenerKind::Alias, PORTMAP.into()));
        assert_eq!(
            (tunnel.relay.this_machine, &tunnel.relay.others),
            (is_admitted, &Sources::nobody())
        );
        assert_eq!(
            (gate, provisioning.portmaps),
            (expected_gate, Some(format!("80/tcp={PORTMAP}")))
        );
    }
}

#[test]
fn a_host_port_for_the_lan_gets_past_rules_that_leave_this_machine_out() {
    let mut world = with_host_port(&["192.168.0.0/16"]);
    assert_eq!(provisioned(&mut world, Access::Portmap, "0.0.0.0").2, Gate::Open);
    let (_, listeners, _) = provisioned(&mut world, Access::Direct, "0.0.0.0");
    assert_eq!(upstreams(&listeners[0]), "172.18.0.2:30080 172.18.0.3:30080");
    assert!(!listeners[0].relay.this_machine && listeners[0].relay.others.admit(ip("192.168.1.2")));

    world.edit("web").ports[0].node_port = None;
    let (provisioning, ..) = provisioned(&mut world, Access::Direct, "0.0.0.0");
    assert_eq!(provisioning.warnings[0].reason, Reason::HostPortUnavailable);
}

#[test]
fn a_hold_closes_neither_a_relay_nor_a_slot() {
    let mut world = with_host_port(&[]);
    world.settings.mode = Mode::Passthrough;
    assert!(world.is_held("web"));
    let (_, listeners, gate) = provisioned(&mut world, Access::Tunnel, "127.0.0.1");
    assert!(gate == Gate::Open && listeners.iter().all(|listener| listener.relay.this_machine));
}

#[test]
fn listeners_that_fail_are_warnings_until_no_tunnel_is_left() {
    let mut provisioning = Provisioning { tunnels: 2, ..Default::default() };
    let mut problems = vec![
        Reason::HostPortUnavailable.because("taken"),
        Reason::LimitExceeded.because("full"),
        Reason::AccessFailed.because("no port 53"),
    ];
    provisioning.add_listener_problems(&problems);
    assert!(provisioning.is_complete() && provisioning.warnings.len() == 3);
    assert_eq!(Vec::from_iter(provisioning.gaps()), ["no port 53"]);
    problems.push(Reason::AccessFailed.because("no port 80"));
    provisioning.add_listener_problems(&problems);
    assert!(!provisioning.is_complete());

    let balancer = Balancer::new(Owner::service("a", &name("web")));
    let provisioning = OrdMap::unit(balancer.owner.clone(), provisioning);
    let outcome =
        NetworkOutcome { provisioning, failure: Some("no table".into()), ..Default::default() };
    let provisioning = outcome.of(&balancer);
    assert_eq!(provisioning.failure.unwrap().reason, Reason::SyncLoadBalancerFailed);
}

#[test]
fn a_bridge_that_cannot_be_programmed_means_a_container_unless_the_host_was_asked_for() {
    let (engine, denied) = (EngineInfo::default(), Failure::new("denied", "use sudo"));
    let choice = choose_forwarder(&options(), &engine, || Ok("br0".into()));
    assert_eq!(choice, Ok(ForwarderChoice::Host { bridge: "br0".into() }));
    let choice = choose_forwarder(&options(), &engine, || Err(denied.clone()));
    assert_eq!(choice, Ok(ForwarderChoice::Container { reason: "denied".into() }));
    let asked = Options { forwarder: Some(ForwarderKind::Host), ..options() };
    assert_eq!(choose_forwarder(&asked, &engine, || Err(denied.clone())), Err(denied));
}

#[test]
fn without_a_route_a_local_engine_gets_tunnels_and_a_remote_one_a_remedy() {
    let access = |options: &Options, address: &str| {
        let engine = EngineInfo { address: address.into(), ..Default::default() };
        unrouted_access(options, &engine, &Network::default())
    };
    assert_eq!(access(&options(), "tcp://127.0.0.1:2375"), Ok(Access::Tunnel));
    assert_eq!(
        access(&Options { port_mapping: true, ..options() }, "unix:///d"),
        Ok(Access::Portmap)
    );
    assert!(access(&options(), "tcp://far:2375").unwrap_err().what.contains("remote"));
}

#[test]
fn connect_tunnels_only_from_a_private_address_to_a_loopback_port() {
    let tunnels = |address: &str, portmap: &str| {
        let mut world = with_host_port(&[]);
        let web = world.edit("web");
        web.published.ingress =
            vec![StatusAddress { address: Some(ip(address)), ip_mode: None, ports: Vec::new() }];
        web.published.portmaps = Some(format!("80/tcp={portmap}"));
        connect::tunnels(&Owner::service("a", &name("web")), &web.published, &web.ports)
    };
    assert_eq!(upstreams(&tunnels("172.18.7.7", PORTMAP).unwrap()[0]), PORTMAP);
    assert!(tunnels("192.0.2.7", PORTMAP).unwrap_err().contains("not a private address"));
    assert!(tunnels("172.18.7.7", "192.0.2.7:80").unwrap_err().contains("LOOPBACK"));
}

#[test]
fn the_options_of_a_daemon_of_the_first_release_are_understood() {
    let settings: Settings =
        serde_json::from_str(r#"{"pools":[],"mode":"Dnat","class":"x/y"}"#).unwrap();
    assert_eq!(settings.classes.0, ["x/y"]);
    assert_eq!(serde_json::to_value(settings).unwrap()["mode"], "Dnat");
}

#[test]
fn a_port_that_the_runtime_cannot_publish_takes_no_other_with_it() {
    let mut world = World::new();
    world.add("dns").ports.push(ServicePort { port: Port::udp(53), ..tcp(53) });
    let subnets = [subnet("172.18.0.0/16")];
    let path = access_path(Access::Tunnel, &subnets, "127.0.0.1");
    let without_udp = |front: &Front| match front.port.protocol {
        Protocol::Tcp => SlotStatus::Published(PORTMAP.parse().unwrap()),
        _ => SlotStatus::Failed(Failure::new("no UDP arrives", "")),
    };
    let (provisioning, listeners) = provision(&world.planned("dns"), &path, without_udp);
    assert!(provisioning.is_complete() && listeners.len() == 1);
    assert!(provisioning.warnings[0].message.contains("53/udp, because no UDP arrives"));

    world.edit("dns").ports.remove(0);
    let (provisioning, _) = provision(&world.planned("dns"), &path, without_udp);
    assert_eq!(provisioning.failure.unwrap().reason, Reason::AccessFailed);
}

#[test]
fn a_service_that_the_runtime_cannot_publish_still_gets_its_address() {
    let mut world = World::new();
    world.add("web");
    let subnets = [subnet("172.18.0.0/16")];
    let unsupported = |_: &Front| SlotStatus::Unsupported(Failure::new("nothing arrives", ""));
    for (access, is_failing) in [(Access::Tunnel, true), (Access::Direct, false)] {
        let path = access_path(access, &subnets, "127.0.0.1");
        let (provisioning, _) = provision(&world.planned("web"), &path, unsupported);
        assert!(provisioning.is_complete());
        assert_eq!(provisioning.broken_relay.is_some(), is_failing);
    }
}
