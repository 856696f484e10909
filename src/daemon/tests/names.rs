//! The names in the hosts file, with `--names`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::*;
use crate::daemon::cleanup;

const OWN: &str = "web.default.main.test";

fn with_names() -> Value {
    settings(json!({"names": {"domains": ["corp.example"]}}))
}

async fn serving_names() -> (World, Cluster, Kindlb) {
    let (world, main) = World::new();
    let kindlb = world.start_with(with_names()).await;
    (world, main, kindlb)
}

fn claiming(names: &str) -> Value {
    annotation("external-dns.alpha.kubernetes.io/hostname", names)
}

/// Reads kindlb's lines as a resolver would.
fn entries(world: &World) -> BTreeSet<(String, IpAddr)> {
    let mut entries = BTreeSet::new();
    for line in world.hosts().strip_prefix(PLAIN_HOSTS).unwrap().lines() {
        let mut words = line.split('#').next().unwrap().split_whitespace();
        let Some(address) = words.next() else { continue };
        entries.extend(words.map(|name| (name.to_owned(), address.parse().unwrap())));
    }
    entries
}

fn resolves(world: &World, name: &str, object: &Object) -> bool {
    let found = entries(world).into_iter().filter(|entry| entry.0 == name).map(|entry| entry.1);
    !object.addresses().is_empty() && found.eq(object.addresses())
}

async fn until_only(world: &World, names: &[&str], object: &Object) {
    until(&format!("the file has only {names:?}"), || {
        entries(world).len() == names.len() * object.addresses().len()
            && names.iter().all(|name| resolves(world, name, object))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_name_is_there_as_soon_as_the_address_is_and_goes_with_it() {
    let (world, main, kindlb) = serving_names().await;
    let web = main.service_with("web", dual_stack());

    web.address().await;
    assert!(resolves(&world, OWN, &web));
    kindlb.listed("services", "web", |entry| entry["names"] == json!([OWN])).await;

    web.delete();
    until("the file is as it was", || world.hosts() == PLAIN_HOSTS).await;
}

#[tokio::test(start_paused = true)]
async fn the_annotation_of_external_dns_gives_names_in_test_and_in_each_domain() {
    let (world, main, kindlb) = serving_names().await;
    let web = main.service_with("web", claiming("api.test, api.corp.example"));
    until_only(&world, &[OWN, "api.test", "api.corp.example"], &web).await;
    kindlb.listed("services", "web", |entry| items(&entry["names"]).len() == 3).await;

    // The examples of external-dns end their names in a dot.
    web.patch(claiming("Renamed.Test."));
    until_only(&world, &[OWN, "renamed.test"], &web).await;

    web.patch(json!({"metadata": {"annotations": null}}));
    until_only(&world, &[OWN], &web).await;
}

#[tokio::test(start_paused = true)]
async fn no_annotation_puts_another_name_or_other_text_in_the_file() {
    let (world, main, _kindlb) = serving_names().await;
    let claims = [
        "bank.example",
        "localhost",
        "shop.localhost",
        "test",
        "eviltest",
        "shop.test.example",
        "evilcorp.example",
        "corp.example.invalid",
        "192.0.2.66",
        ".test",
        "two..dots.test",
        "bank.example\n192.0.2.66 line.test",
        "bank.example\rreturn.test",
        "bank.example space.test",
        "bank.example\ttab.test",
        "bank.example#hash.test",
        "bank.example # kindlb.test",
        "bank.example\0nul.test",
        "bank.example\u{2028}separator.test",
        "\n# END kindlb\n#marker.test",
        &format!("{}.test", "x".repeat(64)),
        &format!("{}test", "long.".repeat(60)),
        // A line break separates names as a comma does.
        "before.test\nafter.test",
    ];
    let web = main.service_with("web", claiming(&claims.join(",")));

    until_only(&world, &[OWN, "before.test", "after.test"], &web).await;
    assert!(!world.hosts().contains("bank") && !world.hosts().contains("marker"));
}

#[tokio::test(start_paused = true)]
async fn a_wildcard_is_reported_and_not_written() {
    let (world, main, kindlb) = serving_names().await;
    let web = main.service_with("web", claiming("*.apps.test,apps.test"));

    assert_has(&web.warning("NameNotWritten").await, &["*.apps.test"]);
    until_only(&world, &[OWN, "apps.test"], &web).await;
    kindlb.listed("services", "web", |it| it["warnings"].to_string().contains("*.apps.test")).await;
}

#[tokio::test(start_paused = true)]
async fn the_older_of_two_claims_wins_even_if_it_comes_later() {
    let (world, main, kindlb) = serving_names().await;
    // The older sorts last, so that the order of names cannot pass for the order of ages.
    let (older, newer) = (main.service("z"), main.service_with("a", claiming("contested.test")));
    until("the newer has it", || resolves(&world, "contested.test", &newer)).await;

    older.patch(claiming("contested.test"));

    until("the older has it", || resolves(&world, "contested.test", &older)).await;
    assert_has(&newer.warning("NameConflict").await, &["contested.test", "default/z"]);
    kindlb.listed("services", "a", |entry| entry["names"] == json!(["a.default.main.test"])).await;
    assert_eq!(log::count("warning: main/default/z"), 0);

    older.delete();
    until("the newer has it again", || resolves(&world, "contested.test", &newer)).await;
}

#[tokio::test(start_paused = true)]
async fn a_gateway_has_its_own_name_and_those_of_its_listeners_and_routes() {
    let (world, main, kindlb) = serving_names().await;
    main.install_gateway_api();
    let listeners = json!([
        {"name": "any", "protocol": "HTTP", "port": 80},
        {"name": "named", "protocol": "HTTP", "port": 81, "hostname": "listener.test"},
    ]);
    let edge = main.gateway("web", spec(json!({"listeners": listeners})));
    edge.patch(claiming("annotated.test"));
    let route = main.route("route", &edge, "shop");
    route.patch(spec(json!({"hostnames": ["route.test", "bank.example", "*.routes.test"]})));

    until_only(&world, &[OWN, "annotated.test", "listener.test", "route.test"], &edge).await;
    assert_has(&edge.warning("NameNotWritten").await, &["*.routes.test"]);
    kindlb.listed("gateways", "web", |entry| items(&entry["names"]).len() == 4).await;

    route.delete();
    until_only(&world, &[OWN, "annotated.test", "listener.test"], &edge).await;
    edge.delete();
    until("the file is as it was", || world.hosts() == PLAIN_HOSTS).await;
}

#[tokio::test(start_paused = true)]
async fn two_ingresses_may_share_a_host_and_it_stays_while_either_does() {
    let (world, main, kindlb) = serving_names().await;
    let first = main.ingress("shop", claiming("store.corp.example"));
    let mut manifest = ingress("shop.test", "shop");
    manifest["spec"]["rules"][0]["http"]["paths"][0]["path"] = json!("/other");
    let second = main.create_object("ingresses", "other", manifest);
    main.create_object("ingresses", "bank", ingress("bank.example", "shop"));

    until_only(&world, &["shop.test", "store.corp.example"], &first).await;
    kindlb.listed("ingresses", "other", |entry| entry["names"] == json!(["shop.test"])).await;

    first.delete();
    until_only(&world, &["shop.test"], &second).await;
    second.delete();
    until("the file is as it was", || world.hosts() == PLAIN_HOSTS).await;
}

#[tokio::test(start_paused = true)]
async fn a_block_that_is_removed_comes_back_and_a_stop_takes_it_out() {
    let (world, main, kindlb) = serving_names().await;
    let web = main.service("web");
    until_only(&world, &[OWN], &web).await;

    std::fs::write(&world.hosts_file, PLAIN_HOSTS).unwrap();
    until_only(&world, &[OWN], &web).await;

    kindlb.stop().await;
    assert_eq!(world.hosts(), PLAIN_HOSTS);
}

#[tokio::test(start_paused = true)]
async fn the_block_outlasts_a_restart_an_unread_cluster_and_a_kill_until_cleanup() {
    let (world, main, kindlb) = serving_names().await;
    let web = main.service("web");
    until_only(&world, &[OWN], &web).await;

    kindlb.stop_for_restart().await;
    main.api.go_down();
    web.patch(claiming("later.test"));
    let kindlb = world.start_with(with_names()).await;
    pass(10).await;
    assert!(resolves(&world, OWN, &web));

    main.api.recover();
    until_only(&world, &[OWN, "later.test"], &web).await;
    kindlb.kill().await;
    assert!(resolves(&world, OWN, &web));

    cleanup::run().await.unwrap();
    assert_eq!(world.hosts(), PLAIN_HOSTS);
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_a_start_without_names_removes_the_block() {
    let (world, main, kindlb) = serving_names().await;
    until_only(&world, &[OWN], &main.service("web")).await;
    kindlb.kill().await;

    let _kindlb = world.start().await;

    assert_eq!(world.hosts(), PLAIN_HOSTS);
}
