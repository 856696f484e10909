//! The one state of each object, as `status`, the conditions, Events and the log have it.

use std::time::Duration;

use tokio::time::Instant;

use super::support::web::Certificate;
use super::*;
use crate::model::ProbeResult::Refused;

const REACHABLE: &str = "kindlb.dev/Reachable";

/// Every owner and the route are named `shop`, and lead to a pod on each worker.
async fn serving() -> (World, Cluster, Kindlb) {
    let (world, main) = World::new();
    main.install_gateway_api();
    let shop = main.service_with("shop", annotation("kindlb.dev/mode", "pod"));
    main.set_pods(&shop, &[&main.workers[0], &main.workers[1]]);
    main.ingress("shop", json!({}));
    main.route("shop", &main.gateway("shop", json!({})), "shop");
    let kindlb = world.start().await;
    all_become(&kindlb, "ready").await;
    (world, main, kindlb)
}

/// Returns the entry's message, which must come within ten seconds.
async fn becomes(kindlb: &Kindlb, section: &str, name: &str, state: &str) -> String {
    let started = Instant::now();
    let entry = eventually(&format!("{name} among the {section} is {state}"), async || {
        let entries = items(&kindlb.status().await[section]);
        entries.into_iter().find(|entry| entry["name"] == name && entry["state"] == state)
    })
    .await;
    assert!(started.elapsed() <= Duration::from_secs(10));
    entry["message"].as_str().unwrap_or_default().to_owned()
}

async fn all_become(kindlb: &Kindlb, state: &str) -> Vec<String> {
    let mut messages = Vec::new();
    for section in ["services", "ingresses", "gateways", "routes"] {
        messages.push(becomes(kindlb, section, "shop", state).await);
    }
    messages
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_does_not_answer_is_named_and_left_out_and_comes_back() {
    for (fault, observed) in [(Some(Refused), "refuses connections"), (None, "does not answer")] {
        let (world, main, kindlb) = serving().await;
        let (service, bad) = (main.object("services", "shop"), main.workers[1].pod());
        let address = service.reachable().await;

        world.faults.lock().pods.insert(bad, fault);
        for message in all_become(&kindlb, "degraded").await {
            assert_has(&message, &["pod-2 (10.244.2.5:8080)", observed, "left out"]);
        }
        assert_eq!(world.kernel.backends(address, 80), [(main.workers[0].pod(), 8080).into()]);
        for plural in ["services", "ingresses", "gateways", "httproutes"] {
            assert_has(&main.object(plural, "shop").warning("PodLeftOut").await, &["pod-2"]);
        }
        pass(60).await;
        for name in [" main", "ingress/main", "gateway/main", "httproute/main"] {
            assert_eq!(log::count(&format!("{name}/default/shop: degraded: ")), 1, "{name}");
        }

        world.faults.lock().pods.clear();
        all_become(&kindlb, "ready").await;
        assert_eq!(world.kernel.backends(address, 80).len(), 2);
        assert!((1..=4).contains(&log::count(": ready")));
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_pods_are_never_left_out_and_their_owners_fail() {
    let (world, main, kindlb) = serving().await;
    world.faults.lock().pods.extend(main.workers.iter().map(|node| (node.pod(), Some(Refused))));
    for message in all_become(&kindlb, "failing").await {
        assert_has(&message, &["refuses connections", "targetPort"]);
    }
    let (service, gateway) = (main.object("services", "shop"), main.object("gateways", "shop"));
    service.unreachable("NoAnswer").await;
    until("both pods get traffic", || world.kernel.backends(service.addresses()[0], 80).len() == 2)
        .await;
    assert_eq!(gateway.condition(REACHABLE, "NoAnswer").await["status"], "False");
    gateway.programmed().await;

    world.faults.lock().pods.clear();
    all_become(&kindlb, "ready").await;
    gateway.reachable().await;
}

#[tokio::test(start_paused = true)]
async fn an_address_that_nodes_cannot_reach_is_degraded() {
    let (world, _main, kindlb) = serving().await;
    world.faults.lock().blocks_nodes = true;
    for message in all_become(&kindlb, "degraded").await {
        assert_has(&message, &["from the node 172.18.0.", "firewall"]);
    }
    world.faults.lock().blocks_nodes = false;
    all_become(&kindlb, "ready").await;
}

#[tokio::test(start_paused = true)]
async fn a_service_that_this_machine_cannot_reach_is_never_called_reachable() {
    let (world, main, kindlb) = World::serving().await;
    world.faults.lock().blocks_machine = true;
    let service = main.service("web");
    assert_has(&becomes(&kindlb, "services", "web", "failing").await, &["this machine"]);
    service.unreachable("NoAnswer").await;
    for version in service.history() {
        assert_ne!(version["status"]["conditions"][0]["status"], "True");
    }
    world.faults.lock().blocks_machine = false;
    service.reachable().await;
}

#[tokio::test(start_paused = true)]
async fn pods_are_probed_whatever_the_source_ranges() {
    let (world, main, kindlb) = serving().await;
    let service = main.object("services", "shop");
    service.patch(spec(json!({"loadBalancerSourceRanges": ["192.0.2.0/24"]})));
    becomes(&kindlb, "services", "shop", "degraded").await;
    world.faults.lock().pods.extend(main.workers.iter().map(|node| (node.pod(), Some(Refused))));
    assert_has(&becomes(&kindlb, "services", "shop", "failing").await, &["refuses connections"]);
}

#[tokio::test(start_paused = true)]
async fn a_gateway_whose_only_route_is_refused_fails() {
    let (_world, main, kindlb) = serving().await;
    let parent = json!({"name": "shop", "sectionName": "htp"});
    main.object("httproutes", "shop").patch(spec(json!({"parentRefs": [parent]})));
    assert_has(&becomes(&kindlb, "gateways", "shop", "failing").await, &["did you mean http?"]);
}

#[tokio::test(start_paused = true)]
async fn what_works_costs_no_write_and_no_line() {
    let (_world, main, _kindlb) = serving().await;
    pass(10).await;
    let written = || {
        let objects = ["services", "ingresses", "gateways", "httproutes"]
            .map(|kind| main.object(kind, "shop"));
        (objects.map(|object| object.history().len()), main.api.list("events").len(), log::lines())
    };
    let before = written();
    pass(300).await;
    assert_eq!(written(), before);
    assert_eq!(log::count("warning: "), 0);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_leads_nowhere_fails_with_its_cause() {
    let (_world, main, kindlb) = serving().await;
    let external = json!({"type": "ExternalName", "externalName": "db.example", "ports": null});
    main.create_object("services", "outside", spec(external));
    let parent = |parent: Value| spec(json!({"parentRefs": [parent]}));
    let backend = |name| spec(json!({"rules": [{"backendRefs": [{"name": name, "port": 80}]}]}));
    let elsewhere = parent(json!({"name": "shop", "namespace": "default"}));
    for (name, change, cause) in [
        ("a", backend("shpo"), "the Service default/shpo does not exist; did you mean shop?"),
        ("b", backend("outside"), "is an ExternalName for db.example"),
        ("c", parent(json!({"name": "sohp"})), "default/sohp, does not exist; did you mean shop?"),
        ("d", parent(json!({"name": "shop", "sectionName": "htp"})), "did you mean http?"),
        ("e", spec(json!({"parentRefs": []})), "it has no parentRefs"),
        ("f", spec(json!({"rules": [{}]})), "no rule has a backend"),
        ("other/g", elsewhere, "from the namespace other; see its allowedRoutes"),
        ("other/h", json!({}), "did you mean the one in the namespace default?"),
    ] {
        let mut manifest = route("shop", "shop");
        crate::cluster::fake::merge(&mut manifest, &change);
        let route = main.create_object("httproutes", name, manifest);
        let bare = name.rsplit('/').next().unwrap();
        assert_has(&becomes(&kindlb, "routes", bare, "failing").await, &[cause]);
        until("it has a Warning", || route.events().iter().any(|it| it.starts_with("Warning")))
            .await;
        assert_eq!(log::count(&format!("{name}: failing: ")), 1, "{name}");
    }
    main.object("httproutes", "b").condition("ResolvedRefs", "BackendNotFound").await;
    becomes(&kindlb, "gateways", "shop", "degraded").await;

    main.gateway("sohp", json!({}));
    becomes(&kindlb, "routes", "c", "ready").await;
}

#[tokio::test(start_paused = true)]
async fn a_gateway_of_a_class_that_does_not_exist_and_its_routes_say_so() {
    let (_world, main, kindlb) = serving().await;
    let lost = main.gateway("lost", spec(json!({"gatewayClassName": "kindbl"})));
    main.route("lost", &lost, "shop");
    let cause = "the GatewayClass kindbl does not exist; did you mean kindlb?";
    assert_has(&becomes(&kindlb, "routes", "lost", "failing").await, &[cause]);
    let entry = kindlb.listed("unserved", "lost", |entry| entry["orphaned"] == true).await;
    assert_fields(&entry, json!({"kind": "Gateway", "reason": cause}));
    assert_has(&lost.warning("NotServed").await, &[cause]);

    main.create_object(
        "gatewayclasses",
        "kindbl",
        spec(json!({"controllerName": "example.com/a"})),
    );
    eventually("the route is another controller's", async || {
        (column(&kindlb.status().await["routes"], "name") == json!(["shop"])).then_some(())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_certificate_that_is_missing_or_for_another_host_shows() {
    let (_world, main, kindlb) = serving().await;
    let tls = json!({"certificateRefs": [{"name": "tls"}]});
    let https = json!({"name": "https", "protocol": "HTTPS", "port": 443, "tls": tls});
    let http = gateway()["spec"]["listeners"][0].clone();
    main.object("gateways", "shop").patch(spec(json!({"listeners": [http, https]})));
    let entry = json!({"hosts": ["shop.test"], "secretName": "tls"});
    main.object("ingresses", "shop").patch(spec(json!({"tls": [entry]})));

    let all_say = async |cause: &'static str| {
        for section in ["ingresses", "gateways", "routes"] {
            eventually(&format!("the {section} say {cause}"), async || {
                becomes(&kindlb, section, "shop", "degraded").await.contains(cause).then_some(())
            })
            .await;
        }
    };
    all_say("the Secret default/tls does not exist").await;
    let secret = main.create_object("secrets", "tls", Certificate::new("other.test").secret());
    all_say("certificate for other.test, and not for shop.test").await;
    secret.patch(Certificate::new("*.test").secret());
    all_become(&kindlb, "ready").await;
}

#[tokio::test(start_paused = true)]
async fn a_closed_ingress_fails_and_names_each_annotation() {
    let (_world, main, kindlb) = serving().await;
    let keys = ["auth-url", "auth-type"].map(|name| format!("nginx.ingress.kubernetes.io/{name}"));
    let annotations = json!({&keys[0]: "a.test", &keys[1]: "basic"});
    main.object("ingresses", "shop").patch(json!({"metadata": {"annotations": annotations}}));
    assert_has(&becomes(&kindlb, "ingresses", "shop", "failing").await, &[&keys[0], &keys[1]]);
}
