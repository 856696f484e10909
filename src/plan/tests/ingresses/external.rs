//! ExternalNames, the address that Ingresses choose, and the ports that nodes publish.

use super::*;
use crate::plan::ingress::node_forwards;

fn with_external_name(target: &str) -> World {
    let mut world = world();
    let service = world.add("outside");
    (service.is_load_balancer, service.external_name) = (false, Some(target.into()));
    world.ingress("shop", &["shop.test/ outside"]);
    world
}

/// Returns where the proxy's requests go, or else why nowhere.
fn destination(world: &mut World) -> String {
    world.settle();
    let served = &world.settle().served[&Owner::new(OwnerKind::Ingress, "a", &name("shop"))];
    match &served.upstreams()[0].endpoints {
        Ok(endpoints) => text::join(endpoints.iter().map(|endpoint| &endpoint.label), ", "),
        Err(refusal) => refusal.cause.clone(),
    }
}

#[test]
fn a_name_of_the_cluster_leads_to_that_service_and_is_not_looked_up() {
    for target in [
        "web.default.svc.cluster.local",
        "Web.default.svc.cluster.local.",
        "web.default.svc",
        "web.default",
        "web",
    ] {
        let mut world = with_external_name(target);
        assert_eq!(world.answer("GET http://shop.test/"), "web /", "{target}");
        assert!(world.settle().subscriptions.dns_names.is_empty());
    }
    assert!(
        destination(&mut with_external_name("gone.default.svc"))
            .contains("default/gone does not exist")
    );
    assert!(destination(&mut with_external_name("outside.default.svc")).contains("in a circle"));
}

#[test]
fn any_other_name_is_resolved_and_never_leads_to_this_machine_or_to_kindlb() {
    for (address, expected) in [
        ("203.0.113.7", "api.example.com (203.0.113.7:80)"),
        ("127.0.0.1", "a loopback address"),
        ("169.254.169.254", "a link-local address"),
        ("192.168.1.5", "one of this machine's addresses"),
        ("172.18.254.200", "one of kindlb's own addresses"),
    ] {
        for target in ["api.example.com", address].into_iter().take(if address.starts_with("203") {
            1
        } else {
            2
        }) {
            let mut world = with_external_name(target);
            world.observations.machine = vec![ip("192.168.1.5")];
            world.observations.names.insert("api.example.com".into(), Ok(vec![ip(address)]));
            let found = destination(&mut world);
            assert!(found.contains(expected), "{target}: {found}");
        }
    }
}

#[test]
fn this_machine_is_reached_only_at_a_port_that_a_node_can_reach() {
    for target in ["host.docker.internal", "host.containers.internal", "172.18.0.1"] {
        let mut world = with_external_name(target);
        world.forwarding.get_mut("kind").unwrap().probes_from_nodes = true;
        assert!(destination(&mut world).contains("172.18.0.1:80"));

        let mut asked = world.plan.clusters["a"].subscriptions.probes.keys();
        let from_node = *asked.find(|probe| matches!(probe, Probe::FromNode(..))).unwrap();
        world.observations.probes.insert(from_node, ProbeResult::Down);
        assert!(destination(&mut world).contains("let the firewall admit"));
        assert_eq!(world.answer("GET http://shop.test/"), "503");
    }
}

#[test]
fn the_proxys_own_port_is_no_backend() {
    let mut world = with_external_name("host.docker.internal");
    world.edit_ingress("shop").rules[0].paths[0].backend =
        IngressBackend::Service { name: "outside".into(), port: PortReference::Number(40_000) };
    assert!(destination(&mut world).contains("the proxy's own"));
}

#[test]
fn the_oldest_ingress_that_asks_chooses_the_address_of_all() {
    let mut world = world();
    let addresses = |world: &mut World| {
        text::join(
            &world.settle().balancers[&Owner::of_all_ingresses("a").as_stored()].addresses,
            " ",
        )
    };
    world.ingress("silent", &["a.test/ web"]);
    world.ingress("older", &["b.test/ web"]).annotate("kindlb.dev/ips", " 172.18.7.1 ");
    world.ingress("younger", &["c.test/ web"]).annotate("kindlb.dev/ips", "172.18.7.2");
    assert_eq!(addresses(&mut world) + &world.warnings("older"), "172.18.7.1");
    assert!(world.warnings("younger").contains("goes to the older Ingress default/older"));

    world.edit_ingress("older").annotate("kindlb.dev/ips", "172.18.7");
    assert_eq!(addresses(&mut world), "172.18.7.1", "a typo moves nothing");
    world.edit_ingress("older").annotations.clear();
    assert_eq!(addresses(&mut world) + &world.warnings("younger"), "172.18.7.2");
}

#[test]
fn a_nodes_published_ports_are_closed_to_the_lan_while_an_ingress_has_source_ranges() {
    let mut world = world();
    world.inventory.clusters.get_mut("a").unwrap().nodes[0].published_ports = [80, 6443].into();
    let forwards = |world: &mut World| {
        world.settle();
        let all = node_forwards(
            &world.inventory.clusters["a"],
            &world.inventory.networks["kind"],
            &world.plan.clusters["a"],
        );
        text::join(all.iter().map(|one| format!("{:?} from {}", one.ports, one.clients)), ", ")
    };
    assert_eq!(forwards(&mut world), "");
    world.ingress("shop", &["shop.test/ web"]);
    assert_eq!(forwards(&mut world), "[80] from 0.0.0.0/0");
    world.edit_ingress("shop").nginx("allowlist-source-range", "172.18.0.0/16");
    assert_eq!(forwards(&mut world), "[80] from 172.18.0.0/16");
}
