//! Other controllers write the same objects, and kindlb backs off for two minutes.

use super::*;
use crate::task::Task;

const THEIRS: &str = "172.18.99.9";

fn keep_overwriting(object: &Object, manager: &'static str) -> Task {
    object.reconcile_with(move |object| object.write_status(manager, status_with(THEIRS)))
}

/// Call this when the back-off has just begun.
async fn assert_left_alone_for_two_minutes(object: &Object) {
    pass(2).await;
    let versions = object.history().len();
    pass(110).await;
    assert_eq!(object.history().len(), versions);
}

#[tokio::test(start_paused = true)]
async fn a_status_that_a_person_overwrites_is_repaired_each_time() {
    let (_world, main, _kindlb) = World::serving().await;
    let web = main.service("web");
    let address = web.reachable().await;

    for status in [status_with(THEIRS), json!({"loadBalancer": null})].iter().cycle().take(6) {
        web.write_status("kubectl-edit", status.clone());
        until("it is repaired", || web.addresses() == [address]).await;
        pass(11).await;
    }
    assert_eq!(log::count("warning: "), 0);
}

#[tokio::test(start_paused = true)]
async fn a_known_provider_is_named_at_its_first_write_and_its_status_stands_for_two_minutes() {
    for (manager, name) in
        [("cloud-provider-kind", "cloud-provider-kind"), ("controller", "MetalLB")]
    {
        let (_world, main, _kindlb) = World::serving().await;
        let web = main.service("web");
        web.reachable().await;

        web.write_status(manager, status_with(THEIRS));

        assert_has(&web.unreachable("AnotherProvider").await, &[name, "loadBalancerClass"]);
        assert_has(&web.warning("AnotherProvider").await, &[name]);
        assert_left_alone_for_two_minutes(&web).await;
        assert_eq!(web.addresses()[0].to_string(), THEIRS);
        assert_ne!(web.reachable().await.to_string(), THEIRS);
        assert_eq!(log::count("backing off"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_controller_wins_after_a_few_repairs_and_a_stop_leaves_its_status() {
    let (_world, main, kindlb) = World::serving().await;
    let (web, other) = (main.service("web"), main.service("other"));
    web.reachable().await;

    let _rival = keep_overwriting(&web, "homemade");

    assert_has(&web.unreachable("AnotherProvider").await, &["homemade"]);
    assert!((6..12).contains(&web.history().len()), "{}", web.history().len());
    assert_left_alone_for_two_minutes(&web).await;
    other.reachable().await;
    kindlb.stop().await;
    assert_eq!(web.addresses()[0].to_string(), THEIRS);
    assert_eq!(web.status()["conditions"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn fields_that_an_operator_keeps_removing_stay_out_and_the_service_is_still_served() {
    let (world, main, _kindlb) = World::serving().await;
    let web = main.service("web");
    let address = web.reachable().await;
    let versions = web.history().len();

    let operator = web.reconcile_with(|web| {
        web.patch(json!({"metadata": {"annotations": {ASSIGNED_IPS: null}, "finalizers": null}}));
    });

    assert_has(&web.warning("FieldsRemoved").await, &["the finalizer", ASSIGNED_IPS]);
    assert_left_alone_for_two_minutes(&web).await;
    assert!(web.finalizers().is_empty() && world.kernel.has_address(address));
    for version in &web.history()[versions..] {
        assert_eq!(version["status"], web.status());
    }

    drop(operator);
    until("the finalizer is back", || web.finalizers() == [FINALIZER]).await;
    assert_eq!(web.annotation(ASSIGNED_IPS), address.to_string());
}

#[tokio::test(start_paused = true)]
async fn an_ingress_whose_status_is_contested_is_still_served() {
    let (world, main) = World::new();
    let ingress = json!({"classes": [], "without_class": true});
    let kindlb = world.start_with(settings(json!({"ingress": ingress}))).await;
    main.backend("shop");
    let shop = main.ingress("shop", json!({}));
    let address = shop.address().await;

    let rival = keep_overwriting(&shop, "traefik");

    assert_has(&shop.warning("AnotherProvider").await, &["traefik"]);
    assert_left_alone_for_two_minutes(&shop).await;
    assert_eq!(shop.addresses()[0].to_string(), THEIRS);
    world.until_routed(address, "shop.test", "shop").await;
    kindlb.listed("ingresses", "shop", |it| it["warnings"][0]["reason"] == "AnotherProvider").await;

    drop(rival);
    until("its address is back", || shop.addresses()[0] == address).await;
}

#[tokio::test(start_paused = true)]
async fn a_gateway_whose_status_is_contested_keeps_its_rules_and_gets_its_status_back() {
    let (world, main, _kindlb) = World::serving().await;
    main.install_gateway_api();
    let edge = main.gateway("edge", json!({}));
    let address = edge.programmed().await;

    let rival = edge.reconcile_with(|edge| {
        let addresses = json!([{"type": "IPAddress", "value": THEIRS}]);
        edge.write_status("cloud-provider-kind", json!({"addresses": addresses}));
    });

    until_logged("warning: cluster main: another controller keeps rewriting the status").await;
    assert_left_alone_for_two_minutes(&edge).await;
    assert_eq!(edge.addresses()[0].to_string(), THEIRS);
    assert!(world.kernel.has_address(address));

    drop(rival);
    until("its address is back", || edge.addresses()[0] == address).await;
    assert_eq!(log::count("keeps rewriting"), 1);
}

#[tokio::test(start_paused = true)]
async fn what_cloud_provider_kind_left_behind_is_taken_over() {
    let (world, main) = World::new();
    // Its proxies are containers, so it publishes low addresses, which Docker may give out again.
    let (free, taken) = ("172.18.0.60", main.workers[0].address.to_string());
    let [keeps, moves, deleted] = [("keeps", free), ("moves", &taken), ("deleted", "172.18.0.61")]
        .map(|(name, address)| {
            let service = main.service_with(name, json!({"metadata": {"finalizers": [FINALIZER]}}));
            service.write_status("cloud-provider-kind", status_with(address));
            service
        });
    deleted.delete();

    let kindlb = world.start().await;

    assert_eq!(keeps.reachable().await.to_string(), free);
    assert_ne!(moves.reachable().await.to_string(), taken);
    until("the deleted one has gone", || !deleted.exists()).await;
    assert_eq!(log::count("backing off"), 0);
    kindlb.stop().await;
    assert_withdrawn(&keeps);
}
