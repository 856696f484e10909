//! Clusters come and go, and jobs add and release them.

use super::*;
use crate::control::Change;

#[tokio::test(start_paused = true)]
async fn no_cluster_yet_is_said_once_and_is_no_failure() {
    let world = World::without_clusters();
    let kindlb = world.start().await;
    pass(3600).await;

    assert!(kindlb.is_healthy());
    kindlb.stop().await;
    assert_eq!(log::count("waiting for a kind cluster; create one"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_cluster_loses_its_rules_and_a_new_one_of_its_name_is_served() {
    let (world, main, _kindlb) = World::serving().await;
    let second = world.create_cluster("second");
    let (lost, kept) =
        (main.service("web").reachable().await, second.service("web").reachable().await);

    main.delete();
    until("its rules have gone", || !world.kernel.has_address(lost)).await;
    assert!(world.kernel.has_address(kept));
    assert_eq!(log::count("cluster main: deleted"), 1);

    second.delete();
    until("nothing is left", || world.kernel.is_empty() && world.engine.lock_holder().is_none())
        .await;

    let main = world.create_cluster("main");
    let address = main.service("web").reachable().await;
    assert_eq!(world.kernel.backends(address, 80)[0].ip(), main.workers[0].address);
}

/// For a moment, the pass that the new network has applied still has the cluster on the old one.
#[tokio::test(start_paused = true)]
async fn a_cluster_that_moves_to_a_network_which_is_already_served_is_served_there() {
    let (world, main) = World::new();
    let second = world.create_cluster("second");
    main.move_to("other");
    let kindlb = world.start().await;
    let web = main.service("web");
    web.reachable().await;
    let kept = second.service("web").reachable().await;
    assert_eq!(column(&kindlb.status().await["networks"], "name"), json!(["kind", "other"]));

    main.move_to("kind");
    pass(5).await;

    assert!(kindlb.is_running() && kindlb.is_healthy());
    assert_eq!(column(&kindlb.status().await["networks"], "name"), json!(["kind"]));
    let address = web.reachable().await;
    assert_eq!(world.kernel.backends(address, 80)[0].ip(), main.workers[0].address);
    assert!(world.kernel.has_address(kept));
}

#[tokio::test(start_paused = true)]
async fn one_jobs_stop_spares_the_other_and_the_last_ends_the_daemon() {
    let (world, main) = World::new();
    let second = world.create_cluster("second");
    let (ours, theirs) = (main.service("web"), second.service("web"));
    let kindlb = world.start_with(json!({"clusters": ["main"]})).await;
    let address = ours.reachable().await;
    assert_untouched(&theirs);
    assert_eq!(column(&kindlb.status().await["unserved"], "cluster"), json!(["second"]));

    assert_eq!(kindlb.serve("second").await, Change::Made);
    let other = theirs.reachable().await;
    assert_eq!(kindlb.release("main").await, Change::Made);

    assert_withdrawn(&ours);
    assert!(!world.kernel.has_address(address) && world.kernel.has_address(other));
    assert_eq!(column(&kindlb.status().await["clusters"], "name"), json!(["second"]));
    assert_eq!(log::count("cluster main: released"), 1);
    assert_eq!(kindlb.release("second").await, Change::Ended);
}

#[tokio::test(start_paused = true)]
async fn a_daemon_for_every_cluster_outlives_a_job_and_serves_its_cluster_again_when_asked() {
    let (_world, main, kindlb) = World::serving().await;
    let web = main.service("web");
    let address = web.reachable().await;

    assert_eq!(kindlb.release("main").await, Change::Made);
    pass(60).await;
    assert_withdrawn(&web);

    assert_eq!(kindlb.serve("main").await, Change::Made);
    assert_eq!(web.reachable().await, address);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_waits_for_a_cloud_provider_is_initialised() {
    let (_world, main, _kindlb) = World::serving().await;
    let node = main.object("nodes", &main.workers[0].name);
    let taint =
        json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"});

    node.write_status("kubelet", json!({"addresses": null}));
    node.patch(spec(json!({"taints": [taint]})));

    until_logged("node main-worker: initialised").await;
    assert_eq!(node.get()["spec"]["providerID"], "kind://docker/main/main-worker");
    assert_eq!(node.status()["addresses"][0]["address"], json!(main.workers[0].address));
    assert_eq!(node.get()["spec"]["taints"], json!([]));
}
