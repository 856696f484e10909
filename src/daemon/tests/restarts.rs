//! What a stop takes back, and what the next start adopts.

use super::*;
use crate::daemon::cleanup;

/// Returns a Service in each mode, once all are reachable.
async fn every_mode(cluster: &Cluster) -> [Object; 3] {
    let services = ["nodeport", "passthrough", "pod"]
        .map(|mode| cluster.service_with(mode, annotation("kindlb.dev/mode", mode)));
    for service in &services {
        service.reachable().await;
    }
    pass(15).await;
    services
}

#[tokio::test(start_paused = true)]
async fn a_stop_withdraws_everything_and_the_next_start_gives_the_same_addresses() {
    let (world, main, kindlb) = World::serving().await;
    let mut objects = Vec::from(every_mode(&main).await);
    objects.push(main.ingress("shop", json!({})));
    objects[3].address().await;
    let addresses = Vec::from_iter(objects.iter().map(Object::addresses));

    kindlb.stop().await;

    objects.iter().for_each(assert_withdrawn);
    assert!(world.kernel.is_empty() && world.engine.lock_holder().is_none());
    assert_eq!(log::lines().last().unwrap(), "stopped");

    let _kindlb = world.start().await;
    until("each has its address", || objects.iter().map(Object::addresses).eq(addresses.clone()))
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_start_after_a_restart_or_a_kill_adopts_the_rules_and_writes_nothing() {
    for is_killed in [false, true] {
        let (world, main, kindlb) = World::serving().await;
        every_mode(&main).await;
        let (frontends, writes) = (world.kernel.frontends(), main.api.writes());
        let transactions = world.kernel.history().len();

        if is_killed {
            kindlb.kill().await
        } else {
            kindlb.stop_for_restart().await
        }
        let _kindlb = world.start().await;
        pass(30).await;

        for held in &world.kernel.history()[transactions..] {
            assert_eq!(*held, frontends);
        }
        assert_eq!((world.kernel.frontends(), main.api.writes()), (frontends, writes));
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_catches_up_with_what_changed_while_no_daemon_ran() {
    let (world, main) = World::new();
    let kindlb = world.start_with(json!({"keep_on_exit": true})).await;
    let (kept, deleted) = (main.service("kept"), main.service("deleted"));
    let (address, freed) = (kept.reachable().await, deleted.reachable().await);
    kindlb.stop().await;
    assert!(world.kernel.has_address(freed));

    deleted.delete();
    let created = main.service("created");
    let _kindlb = world.start().await;

    assert_ne!(created.reachable().await, address);
    until("the deleted one has gone", || !deleted.exists()).await;
    assert_eq!((kept.addresses(), world.kernel.frontends().len()), (vec![address], 2));
}

#[tokio::test(start_paused = true)]
async fn a_start_keeps_the_rules_and_addresses_of_a_cluster_that_it_cannot_read() {
    let (world, main, kindlb) = World::serving().await;
    let second = world.create_cluster("second");
    let services = every_mode(&main).await;
    let frontends = world.kernel.frontends();
    kindlb.kill().await;
    main.api.go_down();

    let _kindlb = world.start().await;
    let taken = services[0].addresses()[0].to_string();
    let claimant = second.service_with("claimant", annotation("kindlb.dev/ips", taken));
    claimant.unreachable("AllocationFailed").await;
    pass(60).await;
    assert_eq!(world.kernel.frontends(), frontends);

    main.api.recover();
    services[0].delete();
    claimant.reachable().await;
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_wait_for_a_hung_api_server_and_cleanup_finishes_the_work() {
    let (world, main, kindlb) = World::serving().await;
    let second = world.create_cluster("second");
    let (answering, unheard) = (main.service("web"), second.service("web"));
    answering.reachable().await;
    unheard.reachable().await;

    second.api.fail("", None);
    let asked = tokio::time::Instant::now();
    kindlb.stop().await;

    assert!(asked.elapsed().as_secs() < 5);
    assert_withdrawn(&answering);
    assert!(world.kernel.is_empty());
    assert_eq!(log::count("warning: cluster second: its Services keep their status"), 1);

    second.api.recover();
    cleanup::run().await.unwrap();
    assert_withdrawn(&unheard);
}

#[tokio::test(start_paused = true)]
async fn cleanup_after_a_kill_leaves_nothing_and_lets_a_deletion_finish() {
    let (world, main, kindlb) = World::serving().await;
    let [deleted, web, _] = every_mode(&main).await;
    let ingress = main.ingress("shop", json!({}));
    ingress.address().await;
    kindlb.kill().await;
    deleted.delete();

    cleanup::run().await.unwrap();

    assert!(world.kernel.is_empty() && !deleted.exists());
    for object in [web, ingress] {
        assert_withdrawn(&object);
        assert!(object.annotation(ASSIGNED_IPS).is_null());
    }
}
