//! A Service's status, Events and rules, from its creation to its deletion.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::*;

fn node_ports(service: &Object, nodes: &[&Node]) -> Vec<SocketAddr> {
    let port = service.get()["spec"]["ports"][0]["nodePort"].as_u64().unwrap() as u16;
    nodes.iter().map(|node| SocketAddr::new(node.address, port)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_service_gets_rules_a_status_and_the_standard_events_and_loses_them_again() {
    let (world, main, _kindlb) = World::serving().await;
    let [first, second] = &main.workers;
    let web = main.service("web");

    let address = web.reachable().await;
    assert_eq!(world.kernel.backends(address, 80), node_ports(&web, &[first, second]));
    assert_eq!(web.finalizers(), [FINALIZER]);
    assert_eq!(web.annotation(ASSIGNED_IPS), address.to_string());
    until("it is ensured", || web.events() == ENSURED).await;

    main.api.patch("nodes", &first.name, exclusion(true));
    until("it is updated", || web.events().len() == 3).await;
    assert_eq!(world.kernel.backends(address, 80), node_ports(&web, &[second]));

    web.delete();
    until("its finalizer has gone", || !web.exists()).await;
    assert!(world.kernel.is_empty());
    pass(5).await;
    assert_eq!(
        web.events()[2..],
        ["Normal UpdatedLoadBalancer", "Normal DeletingLoadBalancer", "Normal DeletedLoadBalancer"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_status_has_each_family_with_its_mode_and_follows_the_ports() {
    let (world, main, _kindlb) = World::serving().await;
    let both = json!({"ipFamilies": ["IPv4", "IPv6"], "ports": [tcp(80), udp(53)]});
    let web = main.service_with("web", spec(both));
    let address = web.reachable().await;

    let ports = json!([{"port": 80, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}]);
    let entry = |address: IpAddr| json!({"ip": address, "ipMode": "Proxy", "ports": ports});
    let entries = || web.status()["loadBalancer"]["ingress"].clone();
    assert_eq!(entries(), json!([entry(address), entry(web.addresses()[1])]));
    assert!(address.is_ipv4() && web.addresses()[1].is_ipv6());

    web.patch(spec(json!({"ports": [tcp(81)]})));
    main.set_pods(&web, &[&main.workers[0]]);
    until("it has the new port", || {
        entries()[0]["ports"] == json!([{"port": 81, "protocol": "TCP"}])
    })
    .await;
    assert!(world.kernel.frontends().keys().all(|front| front.port.number == 81));
}

#[tokio::test(start_paused = true)]
async fn each_service_gets_one_address_of_its_family_and_ipv4_ones_are_near_the_top() {
    let (_world, main, _kindlb) = World::serving().await;
    for (family, range) in [("IPv4", "172.18.240.0/20"), ("IPv6", "fc00:f853:ccd:e793::/64")] {
        for number in 0..5 {
            let name = format!("{}-{number}", family.to_lowercase());
            let service = main.service_with(&name, spec(json!({"ipFamilies": [family]})));
            let address = service.address().await;
            assert!(range.parse::<IpNet>().unwrap().contains(&address), "{address}");
            assert!(!address.to_string().starts_with("172.18.255."));
            assert_eq!(service.addresses(), [address]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_status_is_ahead_of_its_rules_and_no_finalizer_goes_before_them() {
    let (world, main, _kindlb) = World::serving().await;
    main.install_gateway_api();
    let old = main.service("old");
    let old_address = old.reachable().await;

    world.kernel.set(Commits::Hang);
    let new =
        [main.service("new"), main.ingress("shop", json!({})), main.gateway("edge", json!({}))];
    old.delete();
    pass(20).await;
    assert!(new.iter().all(|object| object.addresses().is_empty()));
    assert!(old.exists());

    world.kernel.set(Commits::Succeed);
    for object in new {
        let address = object.address().await;
        assert!(world.kernel.has_address(address), "{}", object.name);
    }
    until("the old one has gone", || !old.exists()).await;
    assert!(!world.kernel.has_address(old_address));
}

#[tokio::test(start_paused = true)]
async fn a_service_is_served_only_while_its_type_is_load_balancer() {
    let (world, main, _kindlb) = World::serving().await;
    let web = main.service_with("web", spec(json!({"type": "ClusterIP"})));
    pass(10).await;
    assert_untouched(&web);

    web.patch(spec(json!({"type": "LoadBalancer"})));
    assert!(world.kernel.has_address(web.reachable().await));

    web.patch(spec(json!({"type": "ClusterIP"})));
    until("its finalizer has gone", || web.finalizers().is_empty()).await;
    assert_withdrawn(&web);
    assert!(world.kernel.is_empty() && web.annotation(ASSIGNED_IPS).is_null());
}

#[tokio::test(start_paused = true)]
async fn a_service_that_changes_to_another_class_is_given_up_and_listed_as_unserved() {
    let (world, main, kindlb) = World::serving().await;
    let class = |class: &str| spec(json!({"type": "LoadBalancer", "loadBalancerClass": class}));
    let foreign = main.service_with("foreign", class("example.com/lb"));
    let web = main.service_with("web", class("kindlb.dev/lb"));
    web.reachable().await;

    // A class can change only with the type.
    web.patch(spec(json!({"type": "ClusterIP"})));
    web.patch(class("example.com/lb"));

    until("its finalizer has gone", || web.finalizers().is_empty()).await;
    assert_withdrawn(&web);
    assert!(world.kernel.is_empty());
    let entry = kindlb.listed("unserved", "web", |_| true).await;
    assert_eq!((&entry["cluster"], &entry["namespace"]), (&json!("main"), &json!("default")));
    assert_has(entry["reason"].as_str().unwrap(), &["--class default,example.com/lb"]);
    assert_eq!(kindlb.status().await["services"], json!([]));
    assert_untouched(&foreign);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_replaced_under_its_name_is_served_as_a_new_one() {
    let (world, main, _kindlb) = World::serving().await;
    let web = main.service("web");
    web.reachable().await;

    web.patch(json!({"metadata": {"finalizers": null}}));
    web.delete();
    main.service_with("web", spec(json!({"ports": [tcp(81)]})));

    let address = web.reachable().await;
    assert_eq!((web.finalizers().len(), world.kernel.frontends().len()), (1, 1));
    assert_eq!(world.kernel.backends(address, 81).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_bad_service_gets_one_warning_and_holds_up_no_other() {
    let (_world, main, _kindlb) = World::serving().await;
    let bad = main.service_with("bad", annotation("kindlb.dev/ips", "not-an-address"));
    main.service("good").reachable().await;
    pass(100).await;

    assert!(bad.addresses().is_empty());
    assert!(
        matches!(&bad.events()[..], [only] if only.starts_with("Warning")),
        "{:?}",
        bad.events()
    );
    assert_eq!(log::count("warning: main/default/bad: "), 1);

    bad.patch(annotation("kindlb.dev/ips", "172.18.200.7"));
    assert_eq!(bad.reachable().await.to_string(), "172.18.200.7");
}

#[tokio::test(start_paused = true)]
async fn an_exhausted_pool_is_explained_and_a_freed_address_goes_to_another_cluster() {
    let (world, main) = World::new();
    let (second, only) = (world.create_cluster("second"), "172.18.200.1");
    let _kindlb =
        world.start_with(settings(json!({"pools": [{"first": only, "last": only}]}))).await;
    let holder = main.service("holder");
    let address = holder.reachable().await;
    assert_eq!(address.to_string(), only);

    let waiting = second.service("waiting");
    assert_has(&waiting.warning("AllocationFailed").await, &["exhausted", "--pool"]);
    assert!(waiting.addresses().is_empty());
    assert_eq!(world.kernel.backends(address, 80)[0].ip(), main.workers[0].address);

    holder.delete();
    assert_eq!(waiting.reachable().await, address);
    assert_eq!(world.kernel.backends(address, 80)[0].ip(), second.workers[0].address);
}

#[tokio::test(start_paused = true)]
async fn the_condition_follows_the_endpoints_in_each_mode() {
    let (world, main, _kindlb) = World::serving().await;
    for mode in ["nodeport", "passthrough", "pod"] {
        let web = main.service_with(mode, annotation("kindlb.dev/mode", mode));
        let address = web.reachable().await;
        assert!(!world.kernel.backends(address, 80).is_empty(), "{mode}");

        main.set_pods(&web, &[]);
        assert_has(&web.unreachable("NoEndpoints").await, &["no endpoint is ready"]);

        main.set_pods(&web, &[&main.workers[1]]);
        assert_eq!(web.reachable().await, address);
    }
}

#[tokio::test(start_paused = true)]
async fn the_backends_follow_the_pods_in_pod_mode_and_under_the_local_policy() {
    let (world, main, _kindlb) = World::serving().await;
    let [first, second] = &main.workers;
    let direct = main.service_with("direct", annotation("kindlb.dev/mode", "pod"));
    let local = main.service_with("local", spec(json!({"externalTrafficPolicy": "Local"})));
    let (to_pods, to_nodes) = (direct.reachable().await, local.reachable().await);

    for (node, pod) in [(first, "10.244.1.5:8080"), (second, "10.244.2.5:8080")] {
        main.set_pods(&direct, &[node]);
        main.set_pods(&local, &[node]);
        until("only that node's pod gets traffic", || {
            world.kernel.backends(to_pods, 80) == [pod.parse().unwrap()]
                && world.kernel.backends(to_nodes, 80) == node_ports(&local, &[node])
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stops_or_falls_silent_leaves_and_returns() {
    let (world, main, _kindlb) = World::serving().await;
    let [first, second] = &main.workers;
    let web = main.service("web");
    let address = web.reachable().await;
    let goes_to = async |nodes: &[&Node]| {
        let is_right = || world.kernel.backends(address, 80) == node_ports(&web, nodes);
        until("it has these backends", is_right).await;
    };

    world.engine.set_running(&second.name, false);
    goes_to(&[first]).await;
    until_logged("node main-worker2: leaves").await;
    world.engine.set_running(&second.name, true);
    goes_to(&[first, second]).await;
    until_logged("node main-worker2: returns").await;

    main.set_silent(first, true);
    goes_to(&[second]).await;
    main.set_silent(first, false);
    goes_to(&[first, second]).await;
}

#[tokio::test(start_paused = true)]
async fn more_services_than_one_page_holds_get_different_addresses() {
    let (world, main) = World::new();
    let without_pods = |number| main.create_object("services", &format!("web-{number}"), service());
    let services = Vec::from_iter((0..120).map(without_pods));
    let _kindlb = world.start().await;

    let mut addresses = std::collections::BTreeSet::new();
    for service in &services {
        addresses.insert(service.address().await);
    }
    assert_eq!((addresses.len(), world.kernel.frontends().len()), (120, 120));
}

#[tokio::test(start_paused = true)]
async fn an_idle_daemon_writes_nothing_to_the_cluster_the_kernel_or_the_log() {
    let (world, main, _kindlb) = World::serving().await;
    main.install_gateway_api();
    let unrelated = main.backend("shop");
    let edge = main.gateway("edge", json!({}));
    main.route("shop", &edge, "shop");
    main.ingress("shop", json!({})).address().await;
    edge.programmed().await;
    for mode in ["nodeport", "passthrough", "pod"] {
        main.service_with(mode, annotation("kindlb.dev/mode", mode)).reachable().await;
    }
    main.service_with("bad", annotation("kindlb.dev/typo", "yes"));
    pass(20).await;
    let work = || (main.api.writes(), world.kernel.history().len(), log::lines());
    let before = work();

    // This outlasts a watch, so each is renewed.
    pass(400).await;
    main.api.put("namespaces", "new", json!({}));
    unrelated.patch(json!({"metadata": {"labels": {"team": "a"}}}));
    pass(10).await;

    assert_eq!(work(), before);
}
