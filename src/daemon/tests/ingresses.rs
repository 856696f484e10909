//! Which Ingresses are kindlb's, their statuses, and how the proxy follows them.

use super::support::web::Certificate;
use super::*;

const FOREIGN: &str = "example.com/controller";

fn of_class(class: &str) -> Value {
    spec(json!({"ingressClassName": class}))
}

fn with_class_annotation(class: &str) -> Value {
    annotation("kubernetes.io/ingress.class", class)
}

fn nginx(key: &str, value: impl Into<Value>) -> Value {
    annotation(&format!("nginx.ingress.kubernetes.io/{key}"), value)
}

fn with_secret(host: &str, secret: &str) -> Value {
    spec(json!({"tls": [{"hosts": [host], "secretName": secret}]}))
}

/// The cluster has the Service `shop`, to which its Ingresses lead.
async fn serving_with(ingress_settings: Value) -> (World, Cluster, Kindlb) {
    let (world, main) = World::new();
    main.backend("shop");
    let kindlb = world.start_with(settings(json!({"ingress": ingress_settings}))).await;
    (world, main, kindlb)
}

async fn serving() -> (World, Cluster, Kindlb) {
    serving_with(Value::Null).await
}

async fn until_served(world: &World, ingress: &Object) {
    world.until_routed(ingress.address().await, &format!("{}.test", ingress.name), "shop").await;
}

async fn until_given_up(ingress: &Object) {
    let is_clean = || ingress.addresses().is_empty() && ingress.annotation(ASSIGNED_IPS).is_null();
    until(&format!("{} is given up", ingress.name), is_clean).await;
}

#[tokio::test(start_paused = true)]
async fn each_clusters_ingresses_share_an_address_until_the_last_goes() {
    let (world, main, _kindlb) = serving().await;
    let second = world.create_cluster("second");
    let (shop, blog) = (main.ingress("shop", json!({})), main.ingress("blog", json!({})));
    let (address, other) =
        (shop.address().await, second.ingress("shop", json!({})).address().await);
    assert!(blog.address().await == address && other != address);
    let assigned = shop.addresses().iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    assert_eq!(shop.annotation(ASSIGNED_IPS), assigned);
    until_logged(&format!("main/default/shop: http://{address}")).await;

    shop.delete();
    world.until_unrouted(address, "shop.test").await;
    until_served(&world, &blog).await;

    blog.delete();
    until("the address has closed", || !world.kernel.has_address(address)).await;
    assert!(world.kernel.has_address(other));
}

#[tokio::test(start_paused = true)]
async fn the_proxy_follows_an_ingress_its_service_and_its_endpoints() {
    let (world, main, kindlb) = serving().await;
    let shop = main.create_object("ingresses", "shop", ingress("shop.test", "late"));
    let address = shop.address().await;
    assert_has(&shop.warning("InvalidBackend").await, &["late"]);

    let late = main.backend("late");
    kindlb.listed("ingresses", "shop", |entry| entry["warnings"] == json!([])).await;
    shop.patch(ingress("moved.test", "late"));
    world.until_routed(address, "moved.test", "late").await;
    world.until_unrouted(address, "shop.test").await;

    main.set_pods(&late, &[&main.workers[1]]);
    let entry = kindlb.listed("ingresses", "shop", |entry| entry["endpoints"] != json!([])).await;
    let endpoint = &entry["endpoints"][0];
    assert_eq!(endpoint["backend"], "default/late:80");
    let private: std::net::SocketAddr = endpoint["frontend"].as_str().unwrap().parse().unwrap();
    let pods = || world.kernel.backends(private.ip(), private.port());
    assert_eq!(pods(), ["10.244.2.5:8080".parse().unwrap()]);

    main.set_pods(&late, &[]);
    until("the private frontend has gone", || pods().is_empty()).await;
    world.until_routed(address, "moved.test", "late").await;
}

#[tokio::test(start_paused = true)]
async fn its_names_and_controllers_are_served_until_another_owns_the_class() {
    let (world, main, _kindlb) = serving().await;
    main.ingress_class("own", "kindlb.dev/ingress");
    main.ingress_class("inherited", "kind.sigs.k8s.io/ingress-controller");
    let staying =
        ["cloud-provider-kind", "own", "inherited"].map(|name| main.ingress(name, of_class(name)));
    let leaving = [
        main.ingress("named", of_class("kindlb")),
        main.ingress("annotated", with_class_annotation("kindlb")),
        main.ingress("classless", json!({})),
    ];
    for ingress in staying.iter().chain(&leaving) {
        until_served(&world, ingress).await;
    }

    let class = main.ingress_class("kindlb", FOREIGN);
    for ingress in &leaving {
        until_given_up(ingress).await;
        world.until_unrouted(staying[0].addresses()[0], &format!("{}.test", ingress.name)).await;
    }
    for ingress in &staying {
        until_served(&world, ingress).await;
    }

    class.delete();
    for ingress in &leaving {
        until_served(&world, ingress).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_nobody_serves_is_listed_at_once_and_logged_once_after_ten_seconds() {
    let (world, main, kindlb) = serving().await;
    let (chart, flag) = (main.ingress("chart", of_class("alb")), "--ingress-class alb");
    let address = main.ingress("shop", json!({})).address().await;

    let entry = kindlb.listed("unserved", "chart", |_| true).await;
    assert_fields(&entry, json!({"kind": "Ingress", "cluster": "main", "namespace": "default"}));
    assert_has(entry["reason"].as_str().unwrap(), &[flag]);
    world.until_unrouted(address, "chart.test").await;
    pass(8).await;
    assert_eq!(log::count("chart"), 0);

    until_logged("warning: ingress/main/default/chart: the Ingress is not served: ").await;
    pass(300).await;
    assert_eq!(log::count(flag), 1);
    assert_untouched(&chart);
}

#[tokio::test(start_paused = true)]
async fn flags_add_classes_and_decline_those_without_one() {
    let (world, main, kindlb) =
        serving_with(json!({"classes": ["nginx", "alb"], "without_class": false})).await;
    let chart = main.ingress("chart", of_class("nginx"));
    chart.patch(with_secret("chart.test", "chart"));
    main.api.put("secrets", "chart", Certificate::new("chart.test").secret());
    let classless = main.ingress("classless", json!({}));

    until_served(&world, &main.ingress("other", with_class_annotation("alb"))).await;
    // The class alone turns ssl-redirect on.
    let response = world.get(chart.address().await, "chart.test");
    assert_has(&response, &["HTTP/1.1 308", "https://chart.test"]);
    let entry = kindlb.listed("unserved", "classless", |_| true).await;
    assert_has(entry["reason"].as_str().unwrap(), &["--enable-default-ingress"]);
    assert_untouched(&classless);
}

#[tokio::test(start_paused = true)]
async fn a_flag_serves_those_without_a_class_beside_another_controller() {
    let (world, main, _kindlb) =
        serving_with(json!({"classes": ["foreign"], "without_class": true})).await;
    main.ingress_class("foreign", FOREIGN);
    pass(1).await;
    let foreign = main.ingress("foreign", of_class("foreign"));
    let classless = main.ingress("classless", json!({}));

    until_served(&world, &classless).await;
    world.until_unrouted(classless.addresses()[0], "foreign.test").await;
    assert_untouched(&foreign);
}

#[tokio::test(start_paused = true)]
async fn kindlb_gives_way_when_another_controller_comes_with_or_without_a_class() {
    for has_class in [true, false] {
        let (world, main, kindlb) = serving().await;
        let shop = main.ingress("shop", json!({}));
        shop.address().await;

        if has_class {
            main.ingress_class("traefik", FOREIGN);
            until_given_up(&shop).await;
        }
        let _traefik =
            shop.reconcile_with(|it| it.write_status("traefik", status_with("192.0.2.7")));

        until("nothing of kindlb's is left", || {
            shop.annotation(ASSIGNED_IPS).is_null() && world.kernel.is_empty()
        })
        .await;
        pass(20).await;
        let (versions, status) = (shop.history().len(), kindlb.status().await);
        assert_fields(&status, json!({"ingresses": [], "unserved": []}));
        kindlb.stop().await;
        assert_eq!((shop.history().len(), log::count("warning: ")), (versions, 0));
        assert_eq!(shop.addresses()[0].to_string(), "192.0.2.7");
    }
}

#[tokio::test(start_paused = true)]
async fn kindlb_never_writes_to_what_another_controller_had_first() {
    for has_class in [true, false] {
        let (world, main) = World::new();
        let mut theirs = vec![main.ingress("classless", json!({}))];
        if has_class {
            main.ingress_class("traefik", FOREIGN);
            theirs.push(main.ingress("named", of_class("traefik")));
        }
        theirs.iter().for_each(|ingress| ingress.write_status("traefik", status_with("192.0.2.7")));

        let kindlb = world.start().await;
        main.ingress("own", of_class("kindlb")).address().await;
        pass(20).await;

        let status = kindlb.status().await;
        assert_eq!(column(&status["ingresses"], "name"), json!(["own"]));
        assert_eq!(status["unserved"], json!([]));
        kindlb.stop().await;
        assert!(theirs.iter().all(|it| it.history().len() == 2 && it.events().is_empty()));
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_has_lost_all_its_rules_has_no_address_until_the_older_goes() {
    let (world, main, _kindlb) = serving().await;
    main.backend("other");
    let older = main.create_object("ingresses", "z", ingress("shop.test", "shop"));
    let newer = main.create_object("ingresses", "a", ingress("shop.test", "other"));
    let address = older.address().await;

    assert_has(&newer.warning("RuleConflict").await, &["shop.test", "default/z"]);
    world.until_routed(address, "shop.test", "shop").await;
    pass(10).await;
    assert!(newer.addresses().is_empty() && older.events().is_empty());

    older.delete();
    assert_eq!(newer.address().await, address);
    world.until_routed(address, "shop.test", "other").await;
}

#[tokio::test(start_paused = true)]
async fn one_whose_namespace_is_being_deleted_gives_way() {
    let (world, main, _kindlb) = serving().await;
    let held = json!({"metadata": {"finalizers": ["example.com/held"]}});
    let namespace = main.create_object("namespaces", "closing", held);
    let older = main.create_object("ingresses", "closing/a", ingress("shop.test", "gone"));
    let newer = main.ingress("shop", json!({}));
    world.until_routed(older.address().await, "shop.test", "gone").await;

    namespace.delete();

    until_served(&world, &newer).await;
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_awaited_used_renewed_and_missed_and_no_other_is_read() {
    let (world, main, kindlb) = serving().await;
    let [issued, renewed] = ["shop.test"; 2].map(Certificate::new);
    main.api.put("secrets", "unrelated", issued.secret());
    let shop = main.ingress("shop", with_secret("shop.test", "tls"));
    let address = shop.address().await;
    assert_has(&shop.warning("InvalidCertificate").await, &["tls"]);
    assert!(!world.presents(address, &issued));

    for certificate in [&issued, &renewed] {
        main.api.put("secrets", "tls", certificate.secret());
        until("it presents the certificate", || world.presents(address, certificate)).await;
        kindlb.listed("ingresses", "shop", |entry| entry["warnings"] == json!([])).await;
    }

    main.api.delete("secrets", "tls");
    until("the certificate has gone", || !world.presents(address, &renewed)).await;
    assert!(main.api.requests("secrets/unrelated").is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_older_keeps_a_certificate_until_it_goes() {
    let (world, main, _kindlb) = serving().await;
    let [old, new] = ["shop.test"; 2].map(Certificate::new);
    let [older, _newer] = [("z", &old), ("a", &new)].map(|(name, certificate)| {
        main.api.put("secrets", name, certificate.secret());
        let mut manifest = ingress("shop.test", "shop");
        manifest["spec"]["rules"][0]["http"]["paths"][0]["path"] = json!(format!("/{name}"));
        manifest["spec"]["tls"] = json!([{"hosts": ["shop.test"], "secretName": name}]);
        main.create_object("ingresses", name, manifest)
    });
    let address = older.address().await;
    pass(1).await;
    assert!(world.presents(address, &old));

    older.delete();

    until("it presents the newer's", || world.presents(address, &new)).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_many_secrets_are_read_with_one_watch_and_no_warning() {
    let (world, main, kindlb) = serving().await;
    let certificates = Vec::from_iter((0..40).map(|number| {
        let (name, host) = (format!("shop-{number}"), format!("shop-{number}.test"));
        let certificate = Certificate::new(&host);
        main.api.put("secrets", &name, certificate.secret());
        main.ingress(&name, with_secret(&host, &name));
        certificate
    }));
    let address = main.object("ingresses", "shop-39").address().await;
    pass(5).await;
    kindlb.stop_for_restart().await;
    let (writes, requests) = (main.api.writes(), main.api.requests("/secrets").len());

    let _kindlb = world.start().await;
    pass(5).await;

    assert!(certificates.iter().all(|certificate| world.presents(address, certificate)));
    assert_eq!(main.api.requests("/secrets").len() - requests, 2, "one listing and one watch");
    assert_eq!((main.api.writes(), log::count("warning: ")), (writes, 0));
    // Each request that is under way takes a connection of its own.
    let read_at = |number| *main.api.requests(&format!("secrets/shop-{number}")).last().unwrap();
    let mut times = Vec::from_iter((0..40).map(read_at));
    times.sort();
    assert!(times.chunk_by(PartialEq::eq).all(|at_once| at_once.len() <= 16));
}

#[tokio::test(start_paused = true)]
async fn annotations_that_only_tune_nginx_are_accepted_and_the_rest_get_warnings() {
    let (world, main, _kindlb) = serving().await;
    let shop = main.ingress("shop", json!({}));
    for (key, value) in [
        ("proxy-buffer-size", "128k"),
        ("proxy-buffers-number", "4"),
        ("client-body-buffer-size", "1M"),
        ("proxy-buffering", "off"),
        ("proxy-request-buffering", "off"),
        ("proxy-http-version", "1.1"),
        ("affinity-mode", "persistent"),
        ("service-upstream", "true"),
        ("preserve-trailing-slash", "true"),
        ("proxy-connect-timeout", "30"),
        ("proxy-send-timeout", "3600"),
        ("proxy-read-timeout", " 3600 "),
        ("app-root", ""),
        ("limit-rate", "5"),
        ("proxy-body-size", "plenty"),
    ] {
        shop.patch(nginx(key, value));
    }

    assert_has(&shop.warning("UnsupportedAnnotation").await, &["limit-rate"]);
    assert_has(&shop.warning("InvalidAnnotation").await, &["proxy-body-size"]);
    until_served(&world, &shop).await;
    pass(5).await;
    assert_eq!(shop.events().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_kindlb_lacks_closes_an_ingress_until_it_is_removed() {
    let (world, main, _kindlb) = serving().await;
    let shop = main.ingress("shop", nginx("auth-type", "basic"));

    assert_has(&shop.warning("IngressClosed").await, &["auth-type"]);
    assert_has(&world.get(shop.address().await, "shop.test"), &["HTTP/1.1 500", "auth-type"]);

    shop.patch(nginx("auth-type", Value::Null));
    until_served(&world, &shop).await;
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_each_with_its_own_rules_and_warnings() {
    let (_world, main, kindlb) = serving().await;
    main.set_pods(&main.object("services", "shop"), &[&main.workers[0]]);
    let shop = main.ingress("shop", json!({}));
    let blog = main.ingress("blog", nginx("limit-rate", "5"));
    assert_has(&blog.warning("UnsupportedAnnotation").await, &["limit-rate"]);

    let entry = kindlb.listed("ingresses", "shop", |entry| entry["reachable"] == true).await;

    let addresses = shop.addresses();
    assert_fields(
        &entry,
        json!({"addresses": addresses, "mode": "ingress", "warnings": [], "routes": ["shop.test/"]}),
    );
    assert_eq!(column(&entry["ports"], "port"), json!([80, 443]));
    assert_has(entry["endpoints"][0]["endpoint"].as_str().unwrap(), &["pod-1"]);
    let entry = kindlb.listed("ingresses", "blog", |_| true).await;
    assert_eq!(column(&entry["warnings"], "reason"), json!(["UnsupportedAnnotation"]));
    assert_fields(&kindlb.status().await, json!({"services": [], "gateways": [], "unserved": []}));
}
