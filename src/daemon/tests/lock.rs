//! One kindlb for each engine. The fake engine numbers its clients as they connect.

use std::time::Duration;

use super::*;
use crate::daemon::cleanup;
use crate::engine::fake::Availability;
use crate::error::explain;

#[track_caller]
fn assert_gave_way_to(client: usize, outcome: anyhow::Result<()>) {
    let holder = format!("another kindlb serves this engine: client {client}");
    assert_has(&explain(&outcome.unwrap_err()), &[&holder, "kindlb stop"]);
}

#[tokio::test(start_paused = true)]
async fn a_second_kindlb_and_cleanup_name_the_first_and_change_nothing() {
    let (world, main, first) = World::serving().await;
    let address = main.service("web").reachable().await;

    assert_gave_way_to(1, Kindlb::spawn(json!({})).await.map(drop));
    assert_gave_way_to(1, cleanup::run().await);

    assert!(first.is_running() && world.kernel.has_address(address));
    assert_eq!(world.engine.lock_holder(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn of_two_that_waited_for_a_cluster_one_serves_and_the_other_exits() {
    let world = World::without_clusters();
    let mut both = vec![world.start().await, world.start().await];
    assert_eq!(world.engine.lock_holder(), None);

    let web = world.create_cluster("main").service("web");
    let address = web.reachable().await;

    let holder = world.engine.lock_holder().unwrap();
    let winner = both.remove(holder - 1);
    assert_gave_way_to(holder, both.remove(0).exit().await);
    pass(5).await;
    assert!(winner.is_running() && world.kernel.has_address(address));
    assert_eq!(web.events(), ENSURED);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_served_before_the_lock_has_started_and_cleanup_leaves_it_to_a_slow_starter() {
    let (world, main) = World::new();
    let web = main.service("web");
    world.engine.delay_starts(Duration::from_secs(4));
    let _slow = Kindlb::spawn(json!({})).await.unwrap();
    pass(1).await;
    assert!(world.kernel.is_empty() && main.api.writes().is_empty());

    assert_gave_way_to(1, cleanup::run().await);

    web.reachable().await;
    assert_eq!(world.engine.lock_holder(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_slow_starter_gives_way_to_a_quick_one() {
    let (world, _main) = World::new();
    world.engine.delay_starts(Duration::from_secs(4));
    let slow = Kindlb::spawn(json!({})).await.unwrap();
    pass(1).await;
    world.engine.delay_starts(Duration::ZERO);

    let quick = world.start().await;

    assert_gave_way_to(2, slow.exit().await);
    assert!(quick.is_running());
    assert_eq!(world.engine.lock_holder(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_is_removed_is_taken_again() {
    let (world, main, _kindlb) = World::serving().await;

    world.engine.remove("kindlb-lock");

    until("it has the lock again", || world.engine.lock_holder() == Some(1)).await;
    main.service("web").reachable().await;
}

#[tokio::test(start_paused = true)]
async fn a_kindlb_that_has_lost_its_lock_to_another_exits_and_leaves_the_rules() {
    let (world, main, first) = World::serving().await;
    let address = main.service("web").reachable().await;
    world.engine.delay_starts(Duration::from_secs(4));
    world.engine.remove("kindlb-lock");
    pass(1).await;
    world.engine.delay_starts(Duration::ZERO);
    let transactions = world.kernel.history().len();

    let _second = world.start().await;

    assert_gave_way_to(2, first.exit().await);
    assert!(world.kernel.history()[transactions..].iter().all(|held| held.len() == 1));
    assert_eq!(main.object("services", "web").reachable().await, address);
}

#[tokio::test(start_paused = true)]
async fn a_start_gives_up_on_an_engine_that_hangs() {
    let (world, _main) = World::new();
    world.engine.set(Availability::Hung);

    let error = Kindlb::spawn(json!({})).await.map(drop).unwrap_err();

    assert_has(&explain(&error), &["no answer within"]);
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_was_never_started_blocks_no_start() {
    let (world, main) = World::new();
    world.engine.delay_starts(Duration::from_secs(3600));
    let crashed = Kindlb::spawn(json!({})).await.unwrap();
    pass(1).await;
    crashed.kill().await;
    world.engine.delay_starts(Duration::ZERO);
    assert_eq!(world.engine.lock_holder(), Some(1));

    let _kindlb = world.start().await;

    main.service("web").reachable().await;
    assert_eq!(world.engine.lock_holder(), Some(2));
}
