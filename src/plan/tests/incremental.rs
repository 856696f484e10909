//! An edit plans only what it concerns. `World::replan` has the oracle check each plan.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::gateways::object;
use super::oracle::{HOSTS, PATHS};
use super::*;
use crate::model::gateway::ApiKind;

/// It has a Gateway, and has listed its Ingresses.
fn world() -> World {
    let mut world = gateways::world();
    world.cluster().ingress = ingresses::world().cluster().ingress.clone();
    world.backend("other", &["10.244.0.6"]);
    world.settings.names = Some(Default::default());
    world
}

/// Updates the plan without the oracle, which plans everything.
fn planned_objects(world: &mut World) -> usize {
    let World { settings, inventory, forwarding, objects, observations, now, planner, .. } = world;
    let objects = objects.iter().map(|(name, objects)| (name.as_str(), objects)).collect();
    planner
        .update(&Inputs { settings, inventory, forwarding, objects, observations, now: *now })
        .objects
}

#[test]
fn an_edit_plans_its_own_object_and_no_other() {
    let mut world = world();
    for number in 0..50 {
        let (name, host) = (format!("app{number}"), format!("app{number}.wild.test"));
        world.add(&name).ask(&format!("172.18.7.{number}"));
        world.ingress(&name, &[&format!("{host}/ web")]).with_tls("*.wild.test", None);
        let spec = json!({"hostnames": [host], "rules": [{"backendRefs": gateways::to("web")}]});
        world.route(ApiKind::HttpRoute, &name, spec);
    }
    world.settle();
    assert_eq!(planned_objects(&mut world), 0);

    world.edit("app7").affinity = Some(60);
    assert_eq!(planned_objects(&mut world), 1);
    world.endpoints("app7", &[("n0", EndpointState::Ready)]);
    assert_eq!(planned_objects(&mut world), 1);
    world.add("new").ask("172.18.8.1");
    assert_eq!(planned_objects(&mut world), 1);
    world.edit_ingress("app7").rules[0].paths[0].path = "/new".into();
    assert_eq!(planned_objects(&mut world), 1);
    world.http("app7", json!([{"backendRefs": gateways::to("other")}]));
    assert_eq!(planned_objects(&mut world), 2, "the route, and its Gateway");

    change_namespace(&mut world, "new", 0);
    world.backend("unused", &["10.244.0.77"]);
    assert_eq!(planned_objects(&mut world), 0);
}

#[test]
fn past_the_limit_the_youngest_is_refused_until_an_older_one_goes() {
    let mut quota = limits::Quota::default();
    [("old", 1), ("young", 3), ("middle", 2)]
        .iter()
        .for_each(|(key, age)| quota.set(key, Some(*age)));
    assert_eq!((quota.settle(2), quota.admits(&"young")), (vec!["young"], false));
    quota.set(&"old", None);
    assert_eq!((quota.settle(2), quota.admits(&"young")), (vec!["young"], true));
}

fn change_namespace(world: &mut World, namespace: &str, value: usize) {
    let key = ObjectName::new("", namespace);
    let mut object = object(ApiKind::Namespace, key.clone(), 0, json!({}));
    Arc::make_mut(&mut object).meta.labels.insert("team".into(), (value % 2).to_string());
    world.api().namespaces.insert(key, object);
    world.cluster().ingress.deleting_namespaces.insert(namespace.into(), value == 5);
}

fn pick<'a>(choices: &[&'a str], value: usize) -> &'a str {
    choices[value % choices.len()]
}

/// Changes one of three Services that compete for a few addresses.
fn change_request(world: &mut World, [which, what, value]: [usize; 3]) {
    let service = pick(&["one", "two", "three"], which);
    if what % 6 == 0 {
        world.cluster().services.remove(&name(service));
    } else if !world.cluster().services.contains_key(&name(service)) {
        world.add(service);
    }
    match what % 6 {
        1 => drop(
            world
                .edit(service)
                .ask(pick(&["172.18.7.1", "172.18.7.2", "172.18.9.9", "", "typo"], value)),
        ),
        2 => drop(
            world
                .edit(service)
                .annotate("metallb.io/allow-shared-ip", pick(&["x", "x", "y", ""], value)),
        ),
        3 => world.edit(service).ports = vec![tcp(80 + value as u16 % 2)],
        4 => world.edit(service).class = (value % 2 == 0).then(|| "another".into()),
        5 if world.edit(service).class.is_none() => drop(world.publish(service)),
        _ => {}
    }
}

fn change_ingress(world: &mut World, [which, what, value]: [usize; 3]) {
    const ANNOTATIONS: [(&str, &str); 17] = [
        ("server-alias", "www.shop.test, x.wild.test, alias.test"),
        ("server-snippet", "if ($x) {}"),
        ("auth-url", "https://shop.test/auth"),
        ("auth-url", "http://other.default.svc/auth"),
        ("auth-url", "http://x.wild.test/auth"),
        ("auth-tls-secret", "default/one"),
        ("proxy-ssl-secret", "two"),
        ("default-backend", "other"),
        ("custom-http-errors", "404"),
        ("canary", "true"),
        ("from-to-www-redirect", "true"),
        ("ssl-passthrough", "true"),
        ("whitelist-source-range", "10.0.0.0/8"),
        ("server-snippet", "deny all;"),
        ("use-regex", "true"),
        ("app-root", "/a"),
        ("permanent-redirect", "http://elsewhere.test"),
    ];
    let ingress = pick(&["one", "two", "three", "four"], which);
    let host = pick(&[HOSTS[0], HOSTS[1], HOSTS[2], HOSTS[3], "*.wild.test", ""], value);
    let rule = format!(
        "{host}{} {}",
        pick(&PATHS, value / 6),
        pick(&["web", "other", "gone"], value / 24)
    );
    if what % 10 == 0 {
        return drop(world.cluster().ingress.ingresses.as_mut().unwrap().remove(&name(ingress)));
    }
    if what % 10 == 1 || world.cluster().ingress.get(&name(ingress)).is_none() {
        world.ingress(ingress, &[&rule]).created = value as i64 % 2;
    }
    let (key, text) = ANNOTATIONS[value % ANNOTATIONS.len()];
    let edited = world.edit_ingress(ingress);
    match what % 10 {
        2 | 3 => drop(edited.nginx(key, text)),
        4 => drop(edited.with_tls(host, [None, Some("one"), Some("two")][value / 6 % 3])),
        5 => {
            (edited.default_backend, edited.rules) = (
                Some(ingresses::to("other")),
                edited.rules[..value % 2 * edited.rules.len()].to_vec(),
            )
        }
        6 => edited.class = [None, Some("traefik".into())][value % 2].clone(),
        7 => edited.deleting = value % 2 == 0,
        8 if value % 2 == 0 => {
            _ = edited
                .annotate("kindlb.dev/ips", pick(&["172.18.7.1", "172.18.7.9", "typo"], value))
        }
        8 => {
            _ = edited
                .annotate("kindlb.dev/host-ports", pick(&["80:8080,443:8443", "typo", ""], value))
        }
        _ => edited.version.push('+'),
    }
}

fn change_route(world: &mut World, [which, what, value]: [usize; 3]) {
    let kind =
        [ApiKind::HttpRoute, ApiKind::HttpRoute, ApiKind::TlsRoute, ApiKind::TcpRoute][which % 4];
    let key = ObjectName::new(
        pick(&["default", "default", "team"], which / 4),
        pick(&["one", "two"], which / 12),
    );
    let parent = [
        json!({"name": "gate", "namespace": "default"}),
        json!({"name": "second"}),
        json!({"kind": "ListenerSet", "name": "set"}),
    ];
    let hostnames = [HOSTS[0], HOSTS[3], "*.wild.test"];
    let spec = json!({
        "parentRefs": parent[what % 5 % 3..],
        "hostnames": hostnames[value % 4..],
        "rules": [{
            "matches": [{"path": {"value": pick(&PATHS, value / 4)}}],
            "backendRefs": [{"name": pick(&["web", "other", "gone"], value / 16), "namespace": "default", "port": 80}],
        }],
    });
    let route = (what % 7 > 0).then(|| object(kind, key.clone(), value as i64 % 2, spec));
    assign(world.api().routes.entry(kind).or_default(), &key, route);
}

fn change_gateway_api(world: &mut World, [which, what, value]: [usize; 3]) {
    let allowed = [
        json!({"from": "All"}),
        json!({"from": "Selector", "selector": {"matchLabels": {"team": "0"}}}),
        json!({}),
    ];
    let allowed = json!({"namespaces": allowed[value % 3]});
    let listeners = [
        json!({"name": "http", "port": 80, "protocol": "HTTP", "allowedRoutes": allowed}),
        json!({"name": "https", "port": 443, "protocol": "HTTPS", "hostname": "*.wild.test", "tls": {"certificateRefs": [{"name": "one"}]}}),
        json!({"name": "tls", "port": 444, "protocol": "TLS", "tls": {"mode": "Passthrough"}}),
        json!({"name": "tcp", "port": 22, "protocol": "TCP", "allowedRoutes": allowed}),
    ];
    let listeners =
        Vec::from_iter((0..4).filter(|bit| (value / 3) >> bit & 1 == 0).map(|bit| &listeners[bit]));
    fn put<Spec: serde::de::DeserializeOwned + Default + Clone + PartialEq>(
        table: &mut crate::model::gateway::Table<Spec>,
        (kind, key, exists): (ApiKind, ObjectName, bool),
        spec: serde_json::Value,
    ) {
        assign(table, &key, exists.then(|| object(kind, key.clone(), 0, spec)));
    }
    let (api, exists) = (world.api(), which % 4 > 0);
    match what % 7 {
        0 | 1 => {
            let spec = json!({"gatewayClassName": "kindlb", "listeners": listeners, "allowedListeners": allowed});
            put(
                &mut api.gateways,
                (ApiKind::Gateway, name(["gate", "second"][what % 7]), exists),
                spec,
            );
        }
        2 => {
            let spec = json!({"parentRef": {"name": pick(&["gate", "second"], value)}, "listeners": listeners});
            put(&mut api.listener_sets, (ApiKind::ListenerSet, name("set"), exists), spec);
        }
        3 => {
            let from = json!([{"group": crate::model::gateway::GROUP, "kind": "HTTPRoute", "namespace": "team"}]);
            let spec = json!({"from": from, "to": [{"group": "", "kind": "Service"}]});
            put(&mut api.grants, (ApiKind::ReferenceGrant, name("grant"), exists), spec);
        }
        4 => {
            let target =
                json!([{"group": "", "kind": "Service", "name": pick(&["web", "other"], value)}]);
            let spec = json!({"targetRefs": target, "validation": {"hostname": pick(&HOSTS, value / 2), "wellKnownCACertificates": "System"}});
            put(
                &mut api.policies,
                (ApiKind::BackendTlsPolicy, name(pick(&["one", "two"], value / 12)), exists),
                spec,
            );
        }
        5 => {
            let spec = json!({"controllerName": "kindlb.dev/gateway"});
            put(
                &mut api.classes,
                (ApiKind::GatewayClass, ObjectName::new("", "kindlb"), exists),
                spec,
            );
        }
        _ => change_namespace(world, pick(&["team", "default"], which), value % 6),
    }
}

fn change_backend_or_secret(world: &mut World, [which, what, value]: [usize; 3]) {
    let service = pick(&["web", "other", "gone"], which);
    let secret =
        DataSource { kind: DataSourceKind::Secret, object: name(pick(&["one", "two"], which)) };
    match what % 6 {
        0 => drop(world.cluster().services.remove(&name(service))),
        1 | 2 => world.backend(service, &["10.244.0.5", "10.244.0.8", "172.18.9.9"][value % 4..]),
        3 => drop(world.secret_for(&secret.object.name, &[pick(&HOSTS, value)])),
        4 => drop(
            world.cluster().data_sources.insert(secret, SourceData::unusable("does not exist")),
        ),
        _ => world.now += Duration::from_secs(value as u64 % 12),
    }
}

/// Changes one input of the Service `lb`, in a way that `value` picks.
fn change_service(world: &mut World, what: usize, value: usize) {
    let outcome = [ProbeResult::Up, ProbeResult::Down, ProbeResult::Refused][value % 3];
    let (node, is_on) = (NODES[value % 2], value.is_multiple_of(2));
    let pods = [("n0", EndpointState::Ready), ("n1", EndpointState::Draining)];
    match what {
        0 => world.endpoints("lb", &pods[..value % 3]),
        1 => world.health(node, 10256, outcome),
        2 => world.node_port(node, 30_080, outcome),
        3 => {
            let mode = ["nodeport", "passthrough", "pod", "typo", "", ""][value];
            world.edit("lb").annotate("kindlb.dev/mode", mode);
        }
        4 => world.settings.mode = [Mode::NodePort, Mode::Passthrough, Mode::Pod][value % 3],
        5 => drop(world.publish("lb")),
        6 => world.cluster().nodes.get_mut("n0").unwrap().excluded = is_on,
        7 => {
            let phase = if is_on { Phase::Serving } else { Phase::Starting };
            world.forwarding.insert("kind".into(), Forwarding { phase, ..Default::default() });
        }
        8 => {
            for address in world.planned("lb").balancer.addresses {
                world.occupy(address, "intruder");
            }
        }
        9 => world.pool("10.244.0.0/24"),
        _ => world.now += Duration::from_secs(value as u64),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn any_edits_to_a_service_give_the_plan_from_nothing(edits in prop::collection::vec((0..13usize, 0..6usize), 1..30)) {
        let mut world = World::new();
        world.add("lb");
        for (what, value) in edits {
            change_service(&mut world, what, value);
            world.replan();
        }
    }
}

/// A batch has one to three edits of any of these kinds. `KINDLB_SEED` picks other stories than the usual ones.
fn tell_stories(kinds: &[fn(&mut World, [usize; 3])], stories: u64) {
    let first: u64 = std::env::var("KINDLB_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first * stories..(first + 1) * stories {
        println!("story {seed}");
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), world());
        world.pool("172.18.7.1-172.18.7.4");
        for _ in 0..30 {
            for _ in 0..random.usize(1..4) {
                kinds[random.usize(..kinds.len())](
                    &mut world,
                    [(); 3].map(|()| random.usize(..720)),
                );
            }
            world.replan();
            world.answer_questions();
            // The Secrets that it has asked for are fetched, and do not exist.
            for secret in world.plan.clusters["a"].subscriptions.data_sources.clone() {
                world
                    .cluster()
                    .data_sources
                    .entry(secret)
                    .or_insert(SourceData::unusable("does not exist"));
            }
        }
    }
}

#[test]
fn any_edits_to_ingresses_give_the_plan_from_nothing() {
    tell_stories(&[change_ingress, change_ingress, change_ingress, change_backend_or_secret], 12);
}

#[test]
fn any_edits_to_gateway_api_give_the_plan_from_nothing() {
    tell_stories(&[change_route, change_route, change_gateway_api, change_backend_or_secret], 12);
}

#[test]
fn any_edits_to_all_kinds_together_give_the_plan_from_nothing() {
    let all = [
        change_request,
        change_request,
        change_ingress,
        change_route,
        change_gateway_api,
        change_backend_or_secret,
    ];
    tell_stories(&all, 12);
}
