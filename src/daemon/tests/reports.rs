//! What the log and `kindlb status` say about Services.

use std::net::TcpListener;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_services_whole_life_takes_a_few_calm_lines() {
    let (_world, main, kindlb) = World::serving().await;
    let web = main.service("web");
    let address = web.reachable().await;
    pass(60).await;
    web.delete();
    pass(60).await;
    kindlb.stop().await;

    let expected = [
        concat!("kindlb ", env!("CARGO_PKG_VERSION"), " on Docker 28 at unix:///fake.sock"),
        "cluster main: found on the network kind",
        "network kind: host forwarder (br-kind is here, and nftables works), direct access",
        "serving",
        &format!("main/default/web: http://{address}"),
        "main/default/web: removed",
        "stopped",
    ];
    assert_eq!(log::lines(), expected);
}

#[tokio::test(start_paused = true)]
async fn each_address_and_port_has_a_url_and_a_port_named_for_another_protocol_no_http_one() {
    let (_world, main, _kindlb) = World::serving().await;
    let both = json!({"ipFamilies": ["IPv4", "IPv6"], "ports": [tcp(443), tcp(8080), udp(53)]});
    let web = main.service_with("web", spec(both));
    let redis = main.service_with("db", spec(json!({"ports": [{"name": "redis", "port": 6379}]})));
    let (four, six) = (web.address().await, web.addresses()[1]);

    let urls = [four.to_string(), format!("[{six}]")]
        .map(|host| format!("https://{host} http://{host}:8080 udp://{host}:53"));
    until_logged(&format!("main/default/web: {}", urls.join(" "))).await;
    until_logged(&format!("main/default/db: tcp://{}:6379", redis.address().await)).await;
}

#[tokio::test(start_paused = true)]
async fn the_report_has_the_documented_shape() {
    let (_world, main, kindlb) = World::serving().await;
    let web = main.service_with("web", dual_stack());
    web.reachable().await;

    let entry = kindlb.listed("services", "web", |entry| entry["reachable"] == true).await;

    let addresses = json!(web.addresses());
    assert_fields(
        &entry,
        json!({"cluster": "main", "namespace": "default", "addresses": addresses}),
    );
    let backends =
        ["172.18.0.3", "172.18.0.4", "[fc00:f853:ccd:e793::3]", "[fc00:f853:ccd:e793::4]"]
            .map(|node| format!("{node}:{}", web.get()["spec"]["ports"][0]["nodePort"]));
    assert_fields(&entry["ports"][0], json!({"port": 80, "protocol": "TCP", "backends": backends}));
    let healthy = items(&entry["nodes"]).into_iter().filter(|node| node["healthy"] == true);
    assert_eq!(column(&healthy.collect(), "name"), json!(["main-worker", "main-worker2"]));
}

#[tokio::test(start_paused = true)]
async fn a_pending_service_is_listed_with_the_cause() {
    let (_world, main, kindlb) = World::serving().await;
    main.service_with("web", annotation("kindlb.dev/ips", "192.0.2.1"));

    let entry = kindlb.listed("services", "web", |it| it["reason"] == "AllocationFailed").await;

    assert_fields(&entry, json!({"addresses": [], "reachable": false}));
    assert_has(entry["message"].as_str().unwrap(), &["192.0.2.1"]);
}

#[tokio::test(start_paused = true)]
async fn a_selected_pod_that_is_not_ready_is_named() {
    let (_world, main, kindlb) = World::serving().await;
    let web = main.service("web");
    let mut endpoints = main.api.get("endpointslices", "web-ipv4")["endpoints"].clone();
    endpoints[0]["conditions"]["ready"] = json!(false);
    main.api.patch("endpointslices", "web-ipv4", json!({"endpoints": endpoints}));

    assert_has(&web.unreachable("NoEndpoints").await, &["pod-1 is not ready"]);
    kindlb
        .listed("services", "web", |it| it["pods"] == json!({"ready": 0, "unready": ["pod-1"]}))
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_host_port_that_is_taken_is_one_warning_until_it_is_free() {
    let (_world, main, kindlb) = World::serving().await;
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port();
    let web = main.service_with("web", annotation("kindlb.dev/host-ports", format!("80:{port}")));

    let message = web.warning("HostPortUnavailable").await;
    assert_has(&message, &[&port.to_string()]);
    let errors = kindlb.errors_total();
    pass(60).await;
    assert!(kindlb.errors_total() >= errors + 3, "each retry counts as an error");
    let entry = kindlb.listed("services", "web", |_| true).await;
    assert_eq!(entry["warnings"], json!([{"reason": "HostPortUnavailable", "message": message}]));
    assert_eq!((log::count("warning: "), web.addresses().len()), (1, 1));

    drop(holder);
    let entry = kindlb.listed("services", "web", |entry| entry["warnings"] == json!([])).await;
    assert_eq!(entry["ports"][0]["hostPorts"], json!([format!("127.0.0.1:{port}")]));
}
