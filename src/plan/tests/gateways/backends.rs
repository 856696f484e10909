//! The ways to and from the proxy, and the routes that the kernel serves.

use super::*;

impl World {
    fn private(&mut self) -> Vec<(Front, Frontend)> {
        self.settle();
        let own = self.plan.balancers_on("kind").filter(|it| it.owner.kind == OwnerKind::System);
        own.flat_map(|balancer| balancer.frontends.clone()).collect()
    }

    fn endpoints_in_table(&mut self) -> Result<Vec<Front>, Refusal> {
        let rule = ask(&self.table(), "GET http://h/")?;
        Ok(rule.pick(0)?.upstream.endpoints.clone()?.iter().map(|it| it.front).collect())
    }
}

fn serving() -> World {
    let mut world = world();
    world.http("shop", json!([{"backendRefs": to("web")}]));
    world
}

#[test]
fn each_endpoint_has_a_frontend_that_admits_only_this_machine() {
    let mut world = serving();
    let [(front, frontend)] = &world.private()[..] else { panic!() };
    assert_eq!(world.endpoints_in_table(), Ok(vec![*front]));
    assert_eq!(frontend.backends()[0].behind_node(), Some((ip("10.244.0.5"), ip(NODES[0]))));
    assert!(frontend.sources.admit(ip("172.18.0.1")) && !frontend.sources.admit(ip(NODES[0])));
}

#[test]
fn a_large_backend_takes_a_bounded_number_of_slots() {
    let pods = (0..200).map(|number| pod(&format!("10.244.0.{}", number + 5)));
    for (uses_slots, expected) in [(false, 200), (true, 64)] {
        let mut world = serving();
        world.forwarding.get_mut("kind").unwrap().proxy.as_mut().unwrap().uses_slots = uses_slots;
        // The first plan comes before the way to the pods is known.
        let found = world.forwarding.get_mut("kind").unwrap().proxy.take();
        world.slice("web", Some(Family::V4), pods.clone().collect());
        world.replan();
        world.forwarding.get_mut("kind").unwrap().proxy = found;
        assert_eq!(world.private().len(), expected);
    }
}

#[test]
fn no_manifest_leads_the_proxy_to_loopback_a_link_local_address_this_machine_or_another_cluster() {
    let mut world = serving();
    let own = [world.gate().addresses[0], world.private()[0].0.address].map(|it| it.to_string());
    world.observations.machine.push(ip("192.168.1.20"));
    let stranger = Container { addresses: vec![ip("172.18.0.9")], ..Default::default() };
    world.inventory.clusters.get_mut("b").unwrap().nodes.push(stranger);
    for address in [
        "192.168.1.20",
        "172.18.0.9",
        "127.0.0.1",
        "0.0.0.0",
        "169.254.169.254",
        "172.18.0.1",
        &own[0],
        &own[1],
    ] {
        world.slice(
            "web",
            Some(Family::V4),
            vec![Endpoint { address: address.into(), ..Default::default() }],
        );
        let refusal = world.endpoints_in_table().unwrap_err();
        assert!(refusal.status == 503 && refusal.cause.contains(address), "{refusal:?}");
    }
    world.slice(
        "web",
        Some(Family::V6),
        vec![Endpoint { address: "::ffff:127.0.0.1".into(), ..Default::default() }],
    );
    assert!(world.endpoints_in_table().unwrap_err().cause.contains("loopback"));
    assert_eq!(world.after(60_000).private(), []);
}

#[test]
fn a_frontend_outlives_its_endpoint_for_as_long_as_a_stream_does_and_its_port_is_not_reused() {
    let mut world = serving();
    let old = world.private()[0].0;
    world.observations.proxy.connected.insert(old);
    world.backend("web", &["10.244.0.6"]);
    assert_ne!(world.endpoints_in_table(), Ok(vec![old]));
    assert_eq!(world.after(3_600_000).private().len(), 2);

    world.observations.proxy.connected.clear();
    // The first deadline repeats the creation of the Gateway's Service, which nobody makes here.
    for frontends in [2, 1] {
        world.now = world.plan.expires.unwrap();
        assert_eq!(world.private().len(), frontends);
    }
    world.backend("web", &["10.244.0.5"]);
    assert!(world.endpoints_in_table().unwrap()[0].port > old.port);
}

#[test]
fn the_frontends_of_the_last_table_stay_while_a_gateway_awaits_a_secret() {
    let mut world = serving();
    let old = world.private()[0].0;
    let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "cert"}]}});
    world.listeners(json!([{"name": "http", "port": 80, "protocol": "HTTP"}, https]));
    world.backend("web", &["10.244.0.6"]);
    assert_eq!(world.endpoints_in_table(), Ok(vec![old]));
    assert!(world.after(60_000).private().iter().any(|(front, _)| *front == old));

    let secret = DataSource { kind: DataSourceKind::Secret, object: name("cert") };
    world.cluster().data_sources.insert(secret, SourceData::unusable("does not exist"));
    assert_ne!(world.endpoints_in_table(), Ok(vec![old]));
    assert!(world.after(60_000).private().iter().all(|(front, _)| *front != old));
}

#[test]
fn a_gateway_that_awaits_a_secret_keeps_no_frontend_that_its_last_table_lacks() {
    let mut world = serving();
    let in_table = world.private()[0].0;
    let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "cert"}]}});
    world.listeners(json!([{"name": "http", "port": 80, "protocol": "HTTP"}, https]));
    for pod in ["10.244.0.6", "10.244.0.7", "10.244.0.8"] {
        world.backend("web", &[pod]);
        world.settle();
    }
    let kept = world.after(60_000).private();
    let pods = kept.iter().map(|(_, frontend)| frontend.backends()[0].behind_node().unwrap().0);
    assert_eq!(Vec::from_iter(pods), [ip("10.244.0.5"), ip("10.244.0.8")]);
    assert_eq!(world.endpoints_in_table(), Ok(vec![in_table]));
}

#[test]
fn a_new_process_keeps_the_address_and_not_the_way_to_the_old_proxy() {
    let mut world = serving();
    let before = world.gate();
    assert_eq!(
        before.frontends[0].1.backends(),
        [Backend::Dnat("172.18.0.1:40000".parse().unwrap())]
    );

    world.restart();
    world.api().installed = None;
    world.replan();
    let frontends = Vec::from_iter(world.plan.frontends("kind"));
    let [(front, frontend)] = &frontends[..] else { panic!("{frontends:?}") };
    assert_eq!((*front, &frontend.target), (before.frontends[0].0, &Target::Refused));
}

#[test]
fn services_are_served_and_gateways_stay_while_a_kind_is_being_listed() {
    let mut world = serving();
    let before = world.gate();
    world.api().installed.as_mut().unwrap().get_mut(&ApiKind::ReferenceGrant).unwrap().is_listed =
        false;
    world.api().gateways.clear();
    world.add("db").ask(&before.addresses[0].to_string());
    world.add("cache");

    assert_eq!(world.gate(), before);
    assert_eq!(world.planned("cache").addresses.len(), 1);
    world
        .planned("db")
        .assert_problem(Reason::AllocationFailed, "held by the Gateway a/default/gate");
}

#[test]
fn a_tcp_route_shares_by_weight_and_refuses_the_share_of_a_backend_that_is_missing() {
    let mut world = world();
    world.listeners(json!([{"name": "tcp", "port": 5432, "protocol": "TCP"}]));
    world.backend("pair", &["10.244.0.6", "10.244.0.7"]);
    world.backend("off", &["10.244.0.8"]);
    let backends = [("web", 5), ("pair", 4), ("missing", 1), ("off", 0)];
    let backends =
        backends.map(|(name, weight)| json!({"name": name, "port": 80, "weight": weight}));
    world.route(ApiKind::TcpRoute, "db", json!({"rules": [{"backendRefs": backends}]}));

    let Weights { of, refused } = world.gate().frontends[0].1.weights.clone();
    assert_eq!(
        (Vec::from_iter(of.into_values()), refused),
        (vec![500_000, 200_000, 200_000], 100_000)
    );
    assert_eq!(world.private().len(), 3, "each pod is probed");
}

#[test]
fn only_a_secret_that_may_be_referred_to_is_asked_for_and_a_bad_one_fails_its_own_listener() {
    let mut world = world();
    let https = |port: u16, namespace: &str| json!({"name": format!("p{port}"), "port": port, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "cert", "namespace": namespace}]}});
    world.listeners(json!([{"name": "http", "port": 80, "protocol": "HTTP"}, https(443, "default"), https(444, "other")]));
    let secret = DataSource { kind: DataSourceKind::Secret, object: name("cert") };
    assert_eq!(world.settle().subscriptions.data_sources, OrdSet::unit(secret.clone()));
    assert!(!world.settle().is_gateway_api_complete());

    world.cluster().data_sources.insert(
        secret,
        SourceData::read(["tls.crt", "tls.key"].map(|key| (key.into(), "hunter2".into()))),
    );
    let status = world.status("Gateway default/gate");
    assert!(condition(&status, "Programmed").starts_with("True"));
    let said = condition(&status["listeners"][1], "ResolvedRefs");
    assert_eq!(
        said,
        "False InvalidCertificateRef: the Secret default/cert has no PEM certificate in tls.crt"
    );
    assert_eq!(world.gate().frontends.len(), 1);
}

#[test]
fn a_route_is_compiled_again_only_when_it_or_what_it_depends_on_changes() {
    let mut world = world();
    world.http("shop", json!([{"backendRefs": to("web")}]));
    let rule = |world: &mut World| ask(&world.table(), "GET http://shop.test/");
    let first = rule(&mut world).unwrap();
    world.http("other", json!([{"matches": [{"path": {"value": "/other"}}]}]));
    assert!(Arc::ptr_eq(&first, &rule(&mut world).unwrap()));

    world.backend("web", &["10.244.0.6"]);
    let endpoints = rule(&mut world).unwrap().backends[0].upstream.endpoints.clone();
    assert!(endpoints.unwrap()[0].label.contains("10.244.0.6"));
    world.cluster().services.remove(&name("web"));
    let said = condition(&world.status("HTTPRoute default/shop")["parents"][0], "ResolvedRefs");
    assert!(said.starts_with("False BackendNotFound"), "{said}");

    let selector =
        json!({"namespaces": {"from": "Selector", "selector": {"matchLabels": {"open": "yes"}}}});
    world.listeners(
        json!([{"name": "http", "port": 80, "protocol": "HTTP", "allowedRoutes": selector}]),
    );
    for (label, is_attached) in [("yes", true), ("no", false)] {
        let key = ObjectName::new("", "default");
        let mut namespace = object::<NoSpec>(ApiKind::Namespace, key.clone(), 0, json!({}));
        Arc::make_mut(&mut namespace).meta.labels.insert("open".into(), label.into());
        world.api().namespaces.insert(key, namespace);
        assert_eq!(rule(&mut world).is_ok(), is_attached);
    }
}

#[test]
fn a_listener_takes_the_routes_of_the_namespaces_that_its_expressions_select() {
    let mut world = serving();
    let key = ObjectName::new("", "default");
    let mut namespace = object::<NoSpec>(ApiKind::Namespace, key.clone(), 0, json!({}));
    Arc::make_mut(&mut namespace).meta.labels.insert("tier".into(), "web".into());
    world.api().namespaces.insert(key, namespace);
    for (expression, is_attached) in [
        (json!({"key": "tier", "operator": "In", "values": ["db", "web"]}), true),
        (json!({"key": "team", "operator": "In", "values": ["web"]}), false),
        (json!({"key": "tier", "operator": "NotIn", "values": ["web"]}), false),
        (json!({"key": "team", "operator": "NotIn", "values": ["web"]}), true),
        (json!({"key": "team", "operator": "NotIn"}), false),
        (json!({"key": "tier", "operator": "Exists"}), true),
        (json!({"key": "tier", "operator": "DoesNotExist"}), false),
        (json!({"key": "tier", "operator": "Matches"}), false),
        (json!({"key": "tier", "operator": "Exists", "later": true}), false),
    ] {
        let namespaces =
            json!({"from": "Selector", "selector": {"matchExpressions": [expression]}});
        world.listeners(json!([
            {"name": "http", "port": 80, "protocol": "HTTP", "allowedRoutes": {"namespaces": namespaces}},
            {"name": "other", "port": 80, "protocol": "HTTP", "hostname": "other.test"},
        ]));
        assert_eq!(ask(&world.table(), "GET http://h/").is_ok(), is_attached, "{expression}");
    }
}
