//! The statuses of GatewayClasses, Gateways and routes, and how the proxy follows them.

use super::support::web::Certificate;
use super::*;
use crate::daemon::cleanup;

/// The cluster has Gateway API, the Gateway `edge` and the Service `shop`.
async fn serving() -> (World, Cluster, Kindlb, Object) {
    let (world, main) = World::new();
    main.install_gateway_api();
    main.backend("shop");
    let edge = main.gateway("edge", json!({}));
    let kindlb = world.start().await;
    (world, main, kindlb, edge)
}

fn attached_routes(gateway: &Object) -> Value {
    column(&gateway.status()["listeners"], "attachedRoutes")
}

#[tokio::test(start_paused = true)]
async fn a_gateway_its_class_and_its_route_get_their_statuses_and_a_deletion_leaves_nothing() {
    let (world, main, _kindlb, edge) = serving().await;
    let route = main.route("shop", &edge, "shop");

    let address = edge.programmed().await;
    main.object("gatewayclasses", "kindlb").condition("Accepted", "Accepted").await;
    edge.condition("Accepted", "Accepted").await;
    route.condition("Accepted", "Accepted").await;
    route.condition("ResolvedRefs", "ResolvedRefs").await;
    assert_eq!(route.status()["parents"][0]["controllerName"], "kindlb.dev/gateway");
    until("the route is counted", || attached_routes(&edge) == json!([1])).await;
    world.until_routed(address, "shop.test", "shop").await;
    let own_service = main.object("services", "edge-kindlb");
    until("it has a Service", || own_service.exists()).await;

    route.delete();
    until("the route is not counted", || attached_routes(&edge) == json!([0])).await;
    world.until_unrouted(address, "shop.test").await;

    edge.delete();
    until("the rules have gone", || world.kernel.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_routes_status_follows_its_backend_its_grant_and_its_parent() {
    let (world, main, _kindlb, edge) = serving().await;
    let address = edge.programmed().await;
    let route = main.route("shop", &edge, "late");
    route.condition("ResolvedRefs", "BackendNotFound").await;

    main.backend("late");
    route.condition("ResolvedRefs", "ResolvedRefs").await;
    world.until_routed(address, "shop.test", "late").await;

    main.backend("other/remote");
    let remote = json!({"name": "remote", "namespace": "other", "port": 80});
    route.patch(spec(json!({"rules": [{"backendRefs": [remote]}]})));
    route.condition("ResolvedRefs", "RefNotPermitted").await;

    let from = json!({"group": GATEWAY_GROUP, "kind": "HTTPRoute", "namespace": "default"});
    let grant = spec(json!({"from": [from], "to": [{"group": "", "kind": "Service"}]}));
    let grant = main.create_object("referencegrants", "other/routes", grant);
    route.condition("ResolvedRefs", "ResolvedRefs").await;
    world.until_routed(address, "shop.test", "remote").await;
    grant.delete();
    route.condition("ResolvedRefs", "RefNotPermitted").await;

    route.patch(spec(json!({"parentRefs": [{"name": "edge", "sectionName": "absent"}]})));
    route.condition("Accepted", "NoMatchingParent").await;
    world.until_unrouted(address, "shop.test").await;
}

#[tokio::test(start_paused = true)]
async fn a_route_is_admitted_while_its_namespace_has_the_label_that_the_listener_selects() {
    let (_world, main, _kindlb, edge) = serving().await;
    let namespaces = json!({"from": "Selector", "selector": {"matchLabels": {"team": "shop"}}});
    let mut listeners = edge.get()["spec"]["listeners"].clone();
    listeners[0]["allowedRoutes"] = json!({"namespaces": namespaces});
    edge.patch(spec(json!({"listeners": listeners})));
    let route = main.route("shop", &edge, "shop");

    for (team, reason) in
        [("blog", "NotAllowedByListeners"), ("shop", "Accepted"), ("blog", "NotAllowedByListeners")]
    {
        main.api.patch("namespaces", "default", json!({"metadata": {"labels": {"team": team}}}));
        route.condition("Accepted", reason).await;
    }
}

#[tokio::test(start_paused = true)]
async fn another_controllers_gateway_and_its_entry_in_a_route_are_left_alone() {
    let (world, main, _kindlb, edge) = serving().await;
    main.api.put("gatewayclasses", "istio", spec(json!({"controllerName": "istio.io/gateway"})));
    let of_istio = spec(json!({"gatewayClassName": "istio"}));
    let foreign = main.gateway("foreign", of_istio.clone());
    let route = main.route("shop", &edge, "shop");
    route.patch(spec(json!({"parentRefs": [{"name": "foreign"}, {"name": "edge"}]})));
    let theirs = json!({"parentRef": {"name": "foreign"}, "controllerName": "istio.io/gateway"});
    route.write_status("istio", json!({"parents": [theirs]}));

    until("both have an entry", || items(&route.status()["parents"]).len() == 2).await;
    let address = edge.programmed().await;

    edge.patch(of_istio);
    until("only theirs is left", || route.status()["parents"] == json!([theirs])).await;
    until("the rules have gone", || !world.kernel.has_address(address)).await;
    assert_untouched(&foreign);
}

#[tokio::test(start_paused = true)]
async fn a_tcp_route_goes_straight_to_its_pods_and_outlives_a_kill() {
    let (world, main, kindlb, edge) = serving().await;
    edge.patch(spec(json!({"listeners": [{"name": "tcp", "protocol": "TCP", "port": 7}]})));
    main.create_object("tcproutes", "echo", route("edge", "shop"));
    let address = edge.programmed().await;
    main.set_pods(&main.object("services", "shop"), &[&main.workers[0]]);
    let reaches_the_pod =
        || world.kernel.backends(address, 7) == ["10.244.1.5:8080".parse().unwrap()];
    until("it leads to the pod", reaches_the_pod).await;
    let (frontends, transactions) = (world.kernel.frontends(), world.kernel.history().len());

    kindlb.kill().await;
    let _kindlb = world.start().await;
    pass(10).await;

    let is_kept = |held: &crate::model::Frontends| held.at(address).eq(frontends.at(address));
    assert!(world.kernel.history()[transactions..].iter().all(is_kept));
    assert!(reaches_the_pod() && edge.programmed().await == address);
}

#[tokio::test(start_paused = true)]
async fn a_listeners_secret_is_awaited_and_renewed() {
    let (world, main, _kindlb, edge) = serving().await;
    let tls = json!({"certificateRefs": [{"name": "tls"}]});
    let listener = json!({"name": "https", "protocol": "HTTPS", "port": 443, "tls": tls});
    edge.patch(spec(json!({"listeners": [listener]})));
    let is_invalid = || edge.status()["listeners"].to_string().contains("InvalidCertificateRef");
    until("the Secret is missed", is_invalid).await;

    for certificate in ["shop.test"; 2].map(Certificate::new) {
        main.api.put("secrets", "tls", certificate.secret());
        let address = edge.programmed().await;
        until("it presents the certificate", || world.presents(address, &certificate)).await;
        assert!(!is_invalid());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_and_cleanup_take_back_the_statuses_and_what_kindlb_created() {
    let (world, main, kindlb, edge) = serving().await;
    let route = main.route("shop", &edge, "shop");
    let assert_nothing_is_left = || {
        let status = edge.status();
        assert_eq!(column(&status["conditions"], "reason"), json!(["Pending", "Pending"]));
        assert!(edge.addresses().is_empty() && world.kernel.is_empty());
        assert_eq!(route.status()["parents"], json!([]));
        assert!(main.api.list("gatewayclasses").is_empty());
        assert_eq!(
            (main.api.list("services").len(), main.api.list("endpointslices").len()),
            (1, 1)
        );
    };
    let address = edge.programmed().await;
    pass(5).await;

    kindlb.stop().await;
    assert_nothing_is_left();

    let kindlb = world.start().await;
    assert_eq!(edge.programmed().await, address);
    pass(5).await;
    kindlb.kill().await;
    cleanup::run().await.unwrap();
    assert_nothing_is_left();
    assert!(edge.annotation(ASSIGNED_IPS).is_null());
}

#[tokio::test(start_paused = true)]
async fn a_service_is_undisturbed_while_the_crds_come_late_go_and_come_again() {
    let (world, main, _kindlb) = World::serving().await;
    main.backend("shop");
    let web = main.service("web");
    web.reachable().await;
    let (before, frontends) = (web.get(), world.kernel.frontends());
    let transactions = world.kernel.history().len();

    for _ in 0..2 {
        let definitions = main.install_gateway_api();
        let edge = main.gateway("edge", json!({}));
        main.route("shop", &edge, "shop").condition("Accepted", "Accepted").await;
        world.until_routed(edge.programmed().await, "shop.test", "shop").await;

        definitions.iter().for_each(Object::delete);
        until("the Gateway has closed", || world.kernel.frontends() == frontends).await;
    }

    assert_eq!(web.get(), before);
    for held in &world.kernel.history()[transactions..] {
        assert!(frontends.iter().all(|(front, frontend)| held.get(front) == Some(frontend)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_is_served_only_in_an_older_version_is_used_in_that() {
    let (_world, main, _kindlb, edge) = serving().await;
    let versions = spec(json!({"versions": [{"name": "v1beta1"}]}));
    edge.programmed().await;

    main.api.patch("customresourcedefinitions", &format!("httproutes.{GATEWAY_GROUP}"), versions);

    main.route("shop", &edge, "shop").condition("Accepted", "Accepted").await;
}

#[tokio::test(start_paused = true)]
async fn crds_that_cannot_be_installed_are_reported_once_and_stop_no_service() {
    let (world, main) = World::new();
    let absent = world.hosts_file.with_extension("yaml");
    let gateway = json!({"channel": "standard", "crds": absent});
    let kindlb = world.start_with(settings(json!({"gateway": gateway}))).await;

    main.service("web").reachable().await;
    pass(60).await;

    let warnings = kindlb.status().await["clusters"][0]["warnings"].to_string();
    assert_has(&warnings, &["cannot install Gateway API", "kubectl --context kind-main apply"]);
    assert_eq!(log::count("Gateway API"), 1);
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_a_gateway_with_its_routes_and_endpoints() {
    let (_world, main, kindlb, edge) = serving().await;
    main.set_pods(&main.object("services", "shop"), &[&main.workers[0]]);
    main.route("shop", &edge, "shop");
    edge.programmed().await;

    let is_complete = |entry: &Value| entry["reachable"] == true && entry["endpoints"] != json!([]);
    let entry = kindlb.listed("gateways", "edge", is_complete).await;

    let (addresses, routes) = (edge.addresses(), ["HTTPRoute default/shop"]);
    assert_fields(
        &entry,
        json!({"addresses": addresses, "mode": "gateway", "nodes": [], "warnings": [], "routes": routes}),
    );
    assert_eq!(column(&entry["ports"], "port"), json!([80]));
    assert_eq!(column(&entry["endpoints"], "backend"), json!(["default/shop:80"]));
    assert_eq!(kindlb.status().await["services"], json!([]));
}
