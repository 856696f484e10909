//! What the daemon does for `kindlb url` and `kindlb wait`.

use super::*;

/// Returns each location as `HOST PORT PATH RESPONDER`.
fn locations(entry: &Value) -> Vec<String> {
    let line = |own: &Value| {
        format!("{} {} {} {}", own["host"], own["port"], own["path"], own["responder"])
    };
    items(&entry["locations"]).iter().map(|own| line(own).replace('"', "")).collect()
}

async fn assert_locations(kindlb: &Kindlb, section: &str, name: &str, expected: &[&str]) {
    let has_all =
        |entry: &Value| entry["endpoints"] != json!([]) && entry["locations"] != json!([]);
    assert_eq!(locations(&kindlb.listed(section, name, has_all).await), expected, "{name}");
}

#[tokio::test(start_paused = true)]
async fn an_ingress_has_the_path_and_the_port_at_which_its_app_answers() {
    let (world, main) = World::new();
    main.set_pods(&main.backend("shop"), &[&main.workers[0]]);
    let path = |path: &str, service: &str| {
        let backend = json!({"service": {"name": service, "port": {"number": 80}}});
        json!({"path": path, "pathType": "ImplementationSpecific", "backend": backend})
    };
    let rules = |host: &str, paths: Value| {
        spec(json!({"rules": [{"host": host, "http": {"paths": paths}}]}))
    };
    main.ingress("half", rules("*.half.test", json!([path("/", "absent"), path("/café", "shop")])));
    let secure =
        main.ingress("secure", rules("secure.test", json!([path("/api(/|$)(.*)", "shop")])));
    secure.patch(annotation("nginx.ingress.kubernetes.io/use-regex", "true"));
    secure.patch(spec(json!({"tls": [{"hosts": ["secure.test"]}]})));
    let kindlb = world.start().await;

    let half = ["*.half.test 80 /caf%C3%A9 backend", "*.half.test 443 /caf%C3%A9 backend"];
    assert_locations(&kindlb, "ingresses", "half", &half).await;
    let secure = ["secure.test 80 /api redirect", "secure.test 443 /api backend"];
    assert_locations(&kindlb, "ingresses", "secure", &secure).await;
}

#[tokio::test(start_paused = true)]
async fn a_route_has_the_hosts_that_it_shares_with_its_listener() {
    let (world, main) = World::new();
    main.install_gateway_api();
    main.set_pods(&main.backend("shop"), &[&main.workers[0]]);
    let listener = json!({"name": "http", "protocol": "HTTP", "port": 8080, "hostname": "*.test"});
    let edge = main.gateway("edge", spec(json!({"listeners": [listener]})));
    let rule = json!({"matches": [{"path": {"value": "/v1"}}], "backendRefs": [{"name": "shop", "port": 80}]});
    main.route("api", &edge, "shop").patch(spec(json!({"hostnames": null, "rules": [rule]})));
    main.route("typo", &edge, "shpo");
    let kindlb = world.start().await;

    let expected = ["*.test 8080 /v1 backend", "typo.test 8080 / error"];
    assert_locations(&kindlb, "gateways", "edge", &expected).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_sync_the_report_has_what_was_just_applied() {
    let (_world, main, kindlb) = World::serving().await;
    main.service("old").reachable().await;

    main.install_gateway_api();
    main.service("web");
    main.ingress("shop", json!({}));
    main.gateway("edge", json!({}));
    kindlb.sync("main").await.unwrap();

    let status = kindlb.status().await;
    let names = ["services", "ingresses", "gateways"].map(|list| column(&status[list], "name"));
    assert_eq!(names, [json!(["old", "web"]), json!(["shop"]), json!(["edge"])]);
}

#[tokio::test(start_paused = true)]
async fn after_a_sync_an_edited_object_no_longer_has_its_old_state() {
    let (_world, main, kindlb) = World::serving().await;
    main.set_pods(&main.backend("shop"), &[&main.workers[0]]);
    let shop = main.ingress("shop", json!({}));
    kindlb.listed("ingresses", "shop", |entry| entry["state"] == "ready").await;

    shop.patch(ingress("shop.test", "absent"));
    kindlb.sync("main").await.unwrap();

    assert_eq!(kindlb.status().await["ingresses"][0]["reachable"], false);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_cannot_be_read_cannot_be_synced() {
    let (_world, main, kindlb) = World::serving().await;
    main.service("web").reachable().await;

    main.api.fail("ingresses", Some(500));

    assert_has(&kindlb.sync("main").await.unwrap_err().to_string(), &["cannot list ingresses"]);
    assert!(kindlb.sync("absent").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_sync_waits_for_the_slices_of_a_new_target_port_but_not_for_ever() {
    let (_world, main, kindlb) = World::serving().await;
    let shop = main.backend("shop");
    main.set_pods(&shop, &[&main.workers[0]]);
    main.ingress("shop", json!({}));
    kindlb.listed("ingresses", "shop", |entry| entry["state"] == "ready").await;

    shop.patch(spec(json!({"ports": [{"name": "tcp-80", "port": 80, "targetPort": 8081}]})));
    kindlb.sync("main").await.unwrap();

    let controller = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let ports = json!([{"name": "tcp-80", "protocol": "TCP", "port": 8081}]);
        main.api.patch("endpointslices", "shop-ipv4", json!({"ports": ports}));
    };
    let waiting = async {
        kindlb.sync("main").await.unwrap();
        kindlb.status().await
    };
    let (status, ()) = tokio::join!(waiting, controller);
    assert_has(&status["ingresses"][0]["endpoints"].to_string(), &[":8081"]);
}

#[tokio::test(start_paused = true)]
async fn what_may_be_another_controllers_is_awaited_until_it_has_an_address() {
    let (_world, main, kindlb) = World::serving().await;
    main.ingress_class("traefik", "traefik.io/ingress-controller");
    let web = main.service_with("web", spec(json!({"loadBalancerClass": "example.com/typo"})));
    main.ingress("shop", json!({}));

    kindlb.listed("unserved", "web", |entry| entry["orphaned"] == true).await;
    let shop = kindlb.listed("unserved", "shop", |entry| entry["orphaned"] == true).await;
    assert_eq!(shop["hosts"], json!(["shop.test"]));

    web.write_status("metallb", status_with("192.0.2.1"));
    kindlb.listed("unserved", "web", |entry| entry["orphaned"] == false).await;
}

#[tokio::test(start_paused = true)]
async fn a_route_that_no_gateway_takes_still_has_its_hosts() {
    let (world, main) = World::new();
    main.install_gateway_api();
    let edge = main.gateway("edge", json!({}));
    main.route("api", &edge, "shop").patch(spec(json!({"parentRefs": [{"name": "egde"}]})));
    let kindlb = world.start().await;

    kindlb.listed("routes", "api", |entry| entry["hosts"] == json!(["api.test"])).await;
}
