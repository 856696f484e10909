//! The kernel, an API server or the engine fails, and recovers.

use super::*;
use crate::engine::fake::Availability;

#[tokio::test(start_paused = true)]
async fn a_kernel_that_refuses_is_reported_once_and_tried_until_it_accepts() {
    let (world, main, kindlb) = World::serving().await;
    world.kernel.set(Commits::Fail);
    let web = main.service("web");

    assert_has(&web.unreachable("SyncLoadBalancerFailed").await, &["no memory"]);
    assert_has(&web.warning("SyncLoadBalancerFailed").await, &["no memory"]);
    assert_has(&kindlb.status().await["networks"][0]["error"].to_string(), &["no memory"]);
    let lines = log::lines();
    pass(60).await;
    assert!(web.addresses().is_empty() && !kindlb.is_healthy());
    assert_eq!(log::lines(), lines);

    world.kernel.set(Commits::Succeed);
    assert!(world.kernel.has_address(web.reachable().await));
    assert!(kindlb.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn a_flushed_table_is_restored() {
    let (world, main, _kindlb) = World::serving().await;
    main.service("web").reachable().await;
    main.service_with("direct", annotation("kindlb.dev/mode", "pod")).reachable().await;
    let before = world.kernel.frontends();

    world.kernel.flush();

    until("the rules are back", || world.kernel.frontends() == before).await;
    assert_eq!(log::count("warning: something else changed the nftables table"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_api_server_that_is_down_or_hung_keeps_its_rules_and_is_caught_up_with() {
    for outage in [|main: &Cluster| main.api.go_down(), |main: &Cluster| main.api.fail("", None)] {
        let (world, main, kindlb) = World::serving().await;
        let second = world.create_cluster("second");
        let (kept, deleted) = (main.service("kept"), main.service("deleted"));
        let (address, freed) = (kept.reachable().await, deleted.reachable().await);
        until("its Events are written", || kept.events().len() == ENSURED.len()).await;

        outage(&main);
        deleted.delete();
        let created = main.service("created");
        second.service("elsewhere").reachable().await;
        pass(150).await;
        assert_eq!(world.kernel.backends(address, 80).len(), 2);
        assert!(world.kernel.has_address(freed));
        kindlb.listed("clusters", "main", |cluster| cluster["connected"] == false).await;
        assert_eq!(log::count("warning: cluster main: keeping its load balancers"), 1);

        main.api.recover();
        assert!(world.kernel.has_address(created.reachable().await));
        until("the deleted one has gone", || !deleted.exists()).await;
        until_logged("cluster main: its API server answers").await;
        assert_eq!(
            (kept.addresses(), kept.events()),
            (vec![address], ENSURED.map(Into::into).into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_watch_is_followed_by_a_listing_that_shows_what_was_missed() {
    let (world, main, _kindlb) = World::serving().await;
    main.install_gateway_api();
    let (changed, vanished) = (main.service("changed"), main.service("vanished"));
    let (ingress, gateway) = (main.ingress("shop", json!({})), main.gateway("edge", json!({})));
    let address = changed.reachable().await;
    vanished.reachable().await;
    ingress.address().await;
    gateway.programmed().await;

    changed.patch(spec(json!({"ports": [tcp(81)]})));
    vanished.patch(json!({"metadata": {"finalizers": null}}));
    [vanished, ingress, gateway].iter().for_each(Object::delete);
    main.api.compact();

    let expected = [format!("{address}:81/tcp")];
    until("only the new port is left", || {
        Vec::from_iter(world.kernel.frontends().keys().map(ToString::to_string)) == expected
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_status_that_cannot_be_written_is_retried_and_holds_up_no_other() {
    let (_world, main, _kindlb) = World::serving().await;
    main.api.fail("stuck/status", Some(500));
    let stuck = main.service("stuck");

    main.service("web").reachable().await;
    until_logged("warning: main/default/stuck: cannot write its status").await;
    assert_untouched(&stuck);

    main.api.recover();
    stuck.reachable().await;
    until("it is ensured", || stuck.events() == ENSURED).await;
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_cannot_be_read_stops_no_service() {
    for kind in ["ingresses", "ingressclasses", "customresourcedefinitions", "gateways", "events"] {
        let (world, main) = World::new();
        main.install_gateway_api();
        main.api.fail(kind, Some(403));
        let _kindlb = world.start().await;

        main.service("web").reachable().await;
    }
}

#[tokio::test(start_paused = true)]
async fn services_are_served_while_the_engine_is_down_or_hung_and_its_news_is_caught_up_with() {
    for outage in [Availability::Down, Availability::Hung] {
        let (world, main, _kindlb) = World::serving().await;
        main.service("before").reachable().await;

        world.engine.set(outage);
        let second = world.create_cluster("second");
        pass(60).await;
        main.service("meanwhile").reachable().await;
        assert_eq!(log::count("warning: lost the engine"), 1);

        world.engine.set(Availability::Up);
        second.service("after").reachable().await;
        until("it has the lock again", || world.engine.lock_holder() == Some(1)).await;
        assert_eq!(world.kernel.frontends().len(), 3);
    }
}
