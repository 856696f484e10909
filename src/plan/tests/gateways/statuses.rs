//! What is written, and when.

use super::*;
use crate::plan::gateway::withdrawn;
use crate::plan::service::status::Withdrawal;

const ROUTE: &str = "HTTPRoute default/shop";

impl World {
    fn route_status(&mut self) -> &mut Status {
        let route =
            self.api().routes.get_mut(&ApiKind::HttpRoute).unwrap().get_mut(&name("shop")).unwrap();
        &mut Arc::make_mut(route).status
    }
}

#[test]
fn a_route_keeps_the_entries_of_other_controllers_and_is_written_only_when_it_differs() {
    let mut world = world();
    world.http("shop", json!([{"backendRefs": to("web")}]));
    let theirs = json!({"controllerName": "istio.io/gateway", "parentRef": {"name": "mesh"}, "conditions": [], "later": 1});
    *world.route_status() = json!({"parents": [theirs]}).into();

    let status = world.status(ROUTE);
    assert_eq!(status["parents"][0], theirs);
    assert_eq!(status["parents"][1]["conditions"][0]["observedGeneration"], 7);
    // The other controller puts its entry last.
    *world.route_status() = json!({"parents": [status["parents"][1], theirs]}).into();
    assert!(!world.writes().contains_key(ROUTE));

    let taken_back =
        withdrawn(world.api(), Withdrawal::Stop).into_iter().find(|it| *it.subject == *ROUTE);
    world.api().gateways.clear();
    assert_eq!(world.status(ROUTE), json!({"parents": [theirs]}));
    assert_eq!(taken_back.map(|it| Action::clone(&it.action)), world.writes().remove(ROUTE));
}

#[test]
fn programmed_waits_for_an_answer_and_says_what_was_observed_without_one() {
    let mut world = world();
    let probe = Probe::Accepts(world.gate().frontends[0].0.socket());
    world.observations.probes.remove(&probe);
    world.replan();
    let (balancer, gateway) = world.planned_gate();
    let status = gateway.status(&balancer, &Provisioning::default(), &Health::UNOBSERVED);
    assert!(status.updates.iter().all(|update| update.subject.starts_with("Service ")));

    world.observations.probes.insert(probe, ProbeResult::Down);
    let said = condition(&world.status("Gateway default/gate"), "Programmed");
    assert!(
        said.starts_with("False")
            && said.contains(":80 does not answer")
            && said.contains("firewall"),
        "{said}"
    );

    // Through a tunnel this machine needs no way back from the forwarder.
    world.forwarding.get_mut("kind").unwrap().proxy.as_mut().unwrap().is_direct = false;
    let said = condition(&world.status("Gateway default/gate"), "Programmed");
    assert!(said.starts_with("True") && said.contains("not for pods"), "{said}");
}

#[test]
fn the_gateways_of_other_controllers_and_all_under_disabled_are_left_alone() {
    let mut world = world();
    world.settle();
    world.restart();
    world.settings.gateway.channel = Channel::Disabled;
    let unwatched = std::mem::take(world.api());
    assert!(world.settle().balancers.is_empty());

    *world.api() = unwatched;
    world.settings.gateway.channel = Channel::Auto;
    let class = world.api().classes.get_mut(&ObjectName::new("", "kindlb")).unwrap();
    Arc::make_mut(class).spec.controller_name = "traefik.io/gateway-controller".into();
    assert!(world.settle().balancers.is_empty() && world.writes().is_empty());
    assert_eq!(withdrawn(world.api(), Withdrawal::Cleanup), []);
}

#[test]
fn the_class_of_cloud_provider_kind_is_created_only_when_it_is_named_or_a_channel_is() {
    let subject = "the new GatewayClass cloud-provider-kind";
    let mut world = world();
    assert!(!world.writes().contains_key(subject));
    world.settings.gateway.channel = Channel::Standard;
    assert!(world.writes().contains_key(subject));

    world.settings.gateway.channel = Channel::Auto;
    Arc::make_mut(world.api().gateways.get_mut(&name("gate")).unwrap()).spec.gateway_class_name =
        "cloud-provider-kind".into();
    assert!(world.writes().contains_key(subject));
}

#[test]
fn a_service_that_has_the_name_and_is_not_ours_is_left_alone() {
    let mut world = world();
    assert!(world.writes().contains_key("Service default/gate-kindlb"));
    world.backend("gate-kindlb", &[]);
    assert!(!world.writes().contains_key("Service default/gate-kindlb"));
    assert_eq!(world.gate().problems[0].reason, Reason::ServiceNameTaken);
}

/// Returns whether the Gateway is written, and whether another controller is blamed. No write lasts.
fn round(world: &mut World, publisher: &mut Publisher) -> (bool, bool) {
    world.settle();
    let (updates, out) = world.announce(publisher);
    let is_written = updates.iter().any(|it| &*it.subject == "Gateway default/gate");
    let blames =
        |notice: &Notice| format!("{notice:?}").contains("status of the Gateway default/gate");
    (is_written, out.notices.iter().any(blames))
}

#[test]
fn an_annotation_that_keeps_being_removed_is_put_back_and_is_no_contest() {
    let (mut world, publisher) = (world(), &mut Publisher::default());
    let status = world.status("Gateway default/gate");
    Arc::make_mut(world.api().gateways.get_mut(&name("gate")).unwrap()).status = status.into();
    for _ in 0..8 {
        assert_eq!(round(world.after(1000), publisher), (true, false));
    }
    assert_eq!(round(world.after(10), publisher), (false, false), "it must not write in a loop");
}

#[test]
fn kindlb_stands_back_from_a_status_that_keeps_being_undone() {
    let (mut world, mut publisher) = (world(), Publisher::default());
    let mut round = |world: &mut World| round(world, &mut publisher);
    let rounds: Vec<_> = (0..6).map(|_| round(world.after(1000))).collect();
    assert_eq!(rounds[3..], [(true, true), (false, false), (false, false)]);
    assert!(round(world.after(120_000)).0);
}

#[test]
fn a_gateway_that_goes_to_another_class_loses_our_status_and_its_name() {
    let mut world = world();
    let (address, mut status) = (world.gate().addresses[0], world.status("Gateway default/gate"));
    let theirs = json!({"type": "example.com/Audited", "status": "True"});
    status["conditions"].as_array_mut().unwrap().push(theirs.clone());
    world.backend("gate-kindlb", &[]);
    world.edit("gate-kindlb").annotate(DIGEST, "0");
    let gateway = Arc::make_mut(world.api().gateways.get_mut(&name("gate")).unwrap());
    (gateway.status, gateway.spec.gateway_class_name) = (status.into(), "istio".into());
    gateway.meta.annotations.insert(ASSIGNED_IPS.into(), address.to_string());

    let status = world.status("Gateway default/gate");
    assert_eq!((&status["addresses"], &status["conditions"][2]), (&Value::Null, &theirs));
    assert!(matches!(world.writes()["Service default/gate-kindlb"], Action::Delete { .. }));
}

#[test]
fn a_family_in_which_nobody_could_reach_the_proxy_gets_no_address() {
    let families_under = |is_direct| {
        let mut world = world();
        world.cluster().nodes.get_mut("n0").unwrap().addresses.push(ip("fc00:f853:ccd:e793::2"));
        world.forwarding.get_mut("kind").unwrap().proxy.as_mut().unwrap().is_direct = is_direct;
        let said = condition(&world.status("Gateway default/gate"), "Programmed");
        assert!(said.starts_with("True"), "{said}");
        Vec::from_iter(world.gate().addresses.iter().copied().map(Family::of))
    };
    assert_eq!(families_under(true), [Family::V4]);
    // A tunnel leads straight to the proxy.
    assert_eq!(families_under(false), Family::BOTH);
}

#[test]
fn a_portmap_is_a_slot_unless_the_forwarder_cannot_reach_the_proxy() {
    use crate::plan::access::{SlotStatus, provision};

    let mut world = world();
    world.forwarding.get_mut("kind").unwrap().proxy.as_mut().unwrap().is_direct = false;
    let subnets = [subnet("172.18.0.0/16")];
    let path = access_path(Access::Tunnel, &subnets, "127.0.0.1");
    let portmaps = |gate: &Balancer| {
        let slot = |_: &Front| SlotStatus::Published("127.0.0.1:5000".parse().unwrap());
        let (provisioning, tunnels) = provision(gate, &path, slot);
        assert_eq!(tunnels[0].relay.upstreams[0].port(), 40_000);
        (path.slots(gate).len(), provisioning.portmaps.unwrap())
    };
    assert_eq!(portmaps(&world.gate()), (1, "80/tcp=127.0.0.1:5000".to_owned()));

    let probe = Probe::Accepts(world.gate().frontends[0].0.socket());
    world.observations.probes.insert(probe, ProbeResult::Down);
    assert_eq!(portmaps(&world.gate()), (0, "80/tcp=127.0.0.1:40000".to_owned()));
}

#[test]
fn a_feature_is_claimed_only_where_a_route_can_ask_for_it() {
    for (minor, is_experimental, expected) in [
        (6, false, ""),
        (6, true, "Retry ExternalAuth"),
        (7, false, "RetryCodes"),
        (7, true, "RetryCodes ExternalAuth"),
    ] {
        let mut world = world();
        let installed = Installed { release: Some((1, minor)), is_experimental, is_listed: true };
        world.api().installed.as_mut().unwrap().insert(ApiKind::HttpRoute, installed);
        let features = world.status("GatewayClass kindlb")["supportedFeatures"].take();
        let claims = |name: &&str| {
            features.as_array().unwrap().contains(&json!({"name": format!("HTTPRoute{name}")}))
        };
        let claimed = ["Retry", "RetryCodes", "ExternalAuth"].into_iter().filter(claims);
        assert_eq!(text::join(claimed, " "), expected);
    }
}

#[test]
fn routes_and_listener_sets_give_names_by_either_prefix_of_external_dns() {
    let mut world = world();
    world.settings.names = Some(Default::default());
    let gateway = json!({
        "gatewayClassName": "kindlb",
        "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}],
        "allowedListeners": {"namespaces": {"from": "Same"}},
    });
    world.api().gateways.insert(name("gate"), object(ApiKind::Gateway, name("gate"), 0, gateway));
    let listener = json!({"name": "more", "port": 81, "protocol": "HTTP", "hostname": "set.test"});
    let set = json!({"parentRef": {"name": "gate"}, "listeners": [listener]});
    world
        .api()
        .listener_sets
        .insert(name("set"), object(ApiKind::ListenerSet, name("set"), 1, set));
    world.http("shop", json!([{}]));
    let route = world.api().routes.get_mut(&ApiKind::HttpRoute).unwrap().get_mut(&name("shop"));
    Arc::make_mut(route.unwrap()).meta.annotations = BTreeMap::from([
        ("external-dns.kubernetes.io/hostname".into(), "new.test".into()),
        ("external-dns.alpha.kubernetes.io/hostname".into(), "old.test".into()),
    ]);
    world.settle();
    let names = Vec::from_iter(world.plan.zone.keys().map(ToString::to_string));
    assert_eq!(names, ["gate.default.a.test", "new.test", "old.test", "set.test"]);
}
