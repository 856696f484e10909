//! Netlink and text must put the same thing into a kernel, and read the same thing back.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use itertools::Itertools;
use kindlb::forward::host::HostKernel;
use kindlb::forward::rules::{Change, Listing, Table, build, diff, divert, text};
use kindlb::forward::{Kernel, Mode, Name, PodRoutes, Role, Segment};
use kindlb::model::{
    Backend, Family, Front, Frontend, Interception, ObjectName, Owner, OwnerKind, PacketFault,
    Port, Protocol, Routing, Sources, Target,
};
use kindlb::task::Wake;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::bridge::*;
use crate::pod_network::pod;
use crate::sandbox::{Namespace, feed, sealed, sh};

/// The table as `nft` lists it, but for the order of its objects and of each set's elements.
fn listed(family: &str) -> Vec<String> {
    let normalise = |object: &str| {
        let mut words: Vec<&str> =
            object.split([' ', '\t', '\n', ',']).filter(|word| !word.is_empty()).collect();
        if words.first() != Some(&"chain") {
            words.sort_unstable();
        }
        words.join(" ")
    };
    let ruleset = sh(&format!("nft list table {family} kindlb | tail -n +2"));
    let mut objects: Vec<String> = ruleset.split("\n\t}").map(normalise).collect();
    objects.sort();
    objects
}

/// Returns the longest name there can be, one that would end the command if it stayed as it is,
/// and a plain one.
fn owners() -> [Owner; 3] {
    let longest = ObjectName::new(&"n".repeat(63), &"g".repeat(253));
    let gateway = Owner::new(OwnerKind::Gateway, &"c".repeat(50), &longest);
    [gateway, service("a\"; flush ruleset\n#"), service("b")]
}

fn frontend() -> impl Strategy<Value = (Front, Frontend)> {
    let protocol = prop::sample::select(&[Protocol::Tcp, Protocol::Udp, Protocol::Sctp][..]);
    let ranges = prop::sample::subsequence(
        &[
            "10.1.0.0/17",
            "172.18.0.1/32",
            "10.1.128.0/18",
            "0.0.0.0/0",
            "fc00::/7",
            "fd00::1/128",
            "ff00::/8",
        ][..],
        0..4,
    );
    let front = (prop::sample::select(&Family::BOTH[..]), 0..3u8, protocol, 80..82u16);
    let rest = (
        (any::<[bool; 4]>(), prop::sample::select(&[0, 0, 1, 20][..]), prop::bool::weighted(0.2)),
        prop::sample::subsequence(&NODES[..], 0..=2),
        prop::option::of(ranges),
        prop::option::of(1..3u32),
    );
    (front, rest).prop_map(
        |(
            (family, service, protocol, number),
            (([to_nodes, routed, keeps_clients, had_pods], pods, held), nodes, ranges, affinity),
        )| {
            let sources = ranges.map_or(Sources::Anyone, |ranges| {
                Sources::only(ranges.iter().map(|range| range.parse().unwrap()))
            });
            let backends_on = |node: u8| match address(family, node) {
                node if to_nodes && routed => vec![Backend::Routed { node }],
                node if pods == 0 => vec![Backend::Dnat(SocketAddr::new(node, NODE_PORT))],
                _ => (0..pods).map(|number| pod(family, node, number)).collect(),
            };
            let mut target = Target::to(nodes.into_iter().flat_map(backends_on));
            if held {
                target.hold();
            }
            let frontend = Frontend {
                weights: Default::default(),
                owner: owners()[usize::from(service)].as_stored(),
                target,
                routing: Routing { to_nodes, to_pods: had_pods || pods > 0 },
                keeps_clients,
                sources: sources.of_family(family),
                affinity,
                interception: (number == 81 && protocol == Protocol::Tcp)
                    .then(Interception::awaiting_relay),
            };
            (
                Front { address: address(family, VIP + service), port: Port { number, protocol } },
                frontend,
            )
        },
    )
}

#[test]
fn both_back_ends_write_the_same_faults() {
    sealed(async {
        add_bridge();
        let (until, share) =
            (Instant::now() + Duration::from_secs(7 * 86_400), "5%".parse().unwrap());
        let mut segment = Segment { site: site(), frontends: Default::default() };
        let mut fronts = Vec::new();
        for (family, port) in Family::BOTH.into_iter().zip([Port::udp(53), Port::tcp(80)]) {
            let (front, node) =
                (Front { address: address(family, VIP), port }, address(family, NODES[0]));
            let interception = Interception {
                relay: Some((address(family, 1), 40_000).into()),
                relay_until: Some(until),
                reset: Some((share, until)),
                only: Some(Backend::Dnat((node, NODE_PORT).into())),
                needs_relay: false,
            };
            let plain = Frontend::plain(&owners()[0], [(node, NODE_PORT).into()]);
            segment
                .frontends
                .insert(front, Frontend { interception: Some(interception.into()), ..plain });
            fronts.push((front, Some(node)));
        }
        let rate = "100gbit".parse().ok();
        segment.site.faults = vec![PacketFault { id: 1, fronts, loss: Some(share), rate, until }];
        let changes = diff::reload(&Listing::default(), &build::ruleset(&[segment.clone()]));
        let without_times = || {
            let is_timeless = |word: &&str| !word.starts_with("6d") && !word.starts_with("7d");
            Vec::from_iter(
                listed("inet")
                    .iter()
                    .map(|own| own.split(' ').filter(is_timeless).collect::<String>()),
            )
        };

        forwarder(&Wake::default()).await.apply(vec![segment]).await.unwrap();

        let by_text = Namespace::new().run(|| {
            feed("nft -f -", &text::script(Table::Inet, &changes));
            without_times()
        });
        assert_eq!(
            without_times().into_iter().sorted().collect_vec(),
            by_text.into_iter().sorted().collect_vec()
        );
    });
}

#[test]
fn any_series_of_updates_by_either_back_end_ends_as_a_fresh_load_does() {
    sealed(async {
        add_bridge();
        let (mut netlink, updated, reloaded) =
            (forwarder(&Wake::default()).await, Namespace::new(), Namespace::new());
        let (mut runner, mut before) = (TestRunner::deterministic(), Vec::new());
        let mut pod_routes = PodRoutes::default();
        for round in 0..24 {
            let frontends =
                prop::collection::vec(frontend(), 1..16).new_tree(&mut runner).unwrap().current();
            let mut segment = Segment { site: site(), frontends: frontends.into_iter().collect() };
            segment.site.role =
                [Role::Bridge, Role::Container, Role::Portmap, Role::Loopback][round / 6];
            segment.site.relays = vec![address(Family::V4, NEIGHBOUR)];
            let mut segments = vec![segment.clone()];
            pod_routes.follow(&mut segments);
            let rules = build::ruleset(&segments);

            netlink.apply(segments.clone()).await.unwrap();
            updated.run(|| {
                feed(
                    "nft -f -",
                    &text::script(Table::Inet, &diff::update(&build::ruleset(&before), &rules)),
                )
            });
            let list = || text::parse_listing(&sh("nft --terse list ruleset inet"));
            reloaded.run(|| {
                feed("nft -f -", &text::script(Table::Inet, &diff::reload(&list(), &rules)))
            });
            let fresh = Namespace::new().run(|| {
                feed(
                    "nft -f -",
                    &text::script(Table::Inet, &diff::reload(&Listing::default(), &rules)),
                );
                listed("inet")
            });

            for (way, table) in [
                ("netlink", listed("inet")),
                ("update", updated.run(|| listed("inet"))),
                ("reload", reloaded.run(|| listed("inet"))),
            ] {
                assert_eq!(
                    table.iter().zip(&fresh).find(|(ours, theirs)| ours != theirs),
                    None,
                    "{way} in round {round}"
                );
                assert_eq!(table.len(), fresh.len(), "{way} in round {round}");
            }
            assert_eq!(netlink.read_back().await.unwrap(), segment.frontends);
            assert_eq!(list().frontends(), segment.frontends);
            assert!(list().resembles(&rules));
            before = segments;
        }
    });
}

/// An edit is worked out from the changed addresses alone, and a reload from all.
#[test]
fn any_small_edits_leave_the_rules_and_routes_that_a_reload_would() {
    sealed(async {
        add_bridge();
        let (mut random, mut kernel) =
            (TestRunner::deterministic(), forwarder(&Wake::default()).await);
        let mut segment = Segment { site: site(), frontends: Default::default() };
        let state = || {
            (listed("inet"), sh("ip -4 route show table all proto 107; ip -6 route show table all proto 107; ip rule | sort; ip -6 rule | sort").lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>())
        };
        for step in 0..120 {
            let (front, frontend) = frontend().new_tree(&mut random).unwrap().current();
            // Few frontends, so that the first and the last with each feature come and go often.
            let other = segment.frontends.keys().nth(step % 3).copied();
            if let Some(other) = other.filter(|_| segment.frontends.len() > 3) {
                segment.frontends.remove(&other);
            } else {
                segment.frontends.insert(front, frontend);
            }
            kernel.apply(vec![segment.clone()]).await.unwrap();
            let edited = state();
            kernel.kernel().drift().in_rules();
            kernel.apply(vec![segment.clone()]).await.unwrap();
            assert_eq!(edited, state(), "step {step}");
        }
    });
}

#[test]
fn the_bridge_table_is_the_same_by_either_back_end() {
    sealed(async {
        add_bridge();
        let segments = web(&NODES, |frontend| frontend.keeps_clients = true);
        forwarder(&Wake::default()).await.apply(segments).await.unwrap();
        let load =
            diff::reload(&Listing::default(), &divert::ruleset(&[(&site(), [2, 0, 0, 0, 0, 1])]));
        let as_text = Namespace::new().run(|| {
            feed("nft -f -", &text::script(Table::Bridge, &load));
            listed("bridge")
        });
        assert_eq!(listed("bridge"), as_text);
    });
}

#[test]
fn an_update_rewrites_only_the_frontend_that_changed() {
    sealed(async {
        add_bridge();
        let (mut forwarder, mut segments) =
            (forwarder(&Wake::default()).await, web(&NODES, |_| {}));
        forwarder.apply(segments.clone()).await.unwrap();
        let before = sh("nft --handle list ruleset");
        let (front, mut frontend) = segments[0].frontends.get_min().unwrap().clone();
        frontend.target = Target::to([frontend.backends()[0]]);
        segments[0].frontends.insert(front, frontend);
        forwarder.apply(segments).await.unwrap();
        // A rule that was written again has a new handle. These are its counter, its one backend and the rule for probes.
        let after = sh("nft --handle list ruleset");
        assert_eq!(after.lines().filter(|line| !before.contains(line)).count(), 3, "{after}");
    });
}

#[test]
fn a_transaction_with_one_bad_change_changes_nothing_and_names_it() {
    sealed(async {
        let mut kernel = HostKernel::open(Wake::default()).await.unwrap();
        let mut changes = diff::reload(&Listing::default(), &build::ruleset(&web(&NODES, |_| {})));
        changes.push(Change::DeleteChain(Name::new("absent")));
        let error = kernel.send(&changes, Mode::Commit).await.unwrap_err().to_string();
        assert!(error.contains("`delete chain inet kindlb absent`"), "{error}");
        assert_eq!(sh("nft list ruleset"), "");
    });
}

#[test]
fn a_transaction_of_several_pages_goes_through_whole() {
    sealed(async {
        add_bridge();
        let frontends = (1..=300).map(|number| {
            let front = Front { address: address(Family::V6, VIP), port: Port::tcp(number) };
            (
                front,
                Frontend::plain(
                    &service("b"),
                    vec![SocketAddr::new(address(Family::V6, NODES[0]), number)],
                ),
            )
        });
        let segment = Segment { site: site(), frontends: frontends.collect() };
        let mut forwarder = forwarder(&Wake::default()).await;
        forwarder.apply(vec![segment.clone()]).await.unwrap();
        assert_eq!(forwarder.read_back().await.unwrap(), segment.frontends);
    });
}

/// What the first release leaves in a kernel. Every later one must adopt it.
#[test]
fn the_stored_format_is_read_back() {
    sealed(async {
        let stored = r#"table inet kindlb {
            chain svc/kind/default/web/v6/udp/53/sources {
                return comment "source fc00::/7"
            }
            chain svc/kind/default/web/v6/udp/53 {
                return comment "frontend [fc00::c8]:53/udp passthrough affinity=600"
                return comment "backend [fc00::2]:53"
            }
        }"#;
        feed("nft -f -", stored);
        let frontend = Frontend {
            weights: Default::default(),
            owner: service("web"),
            target: Target::to([Backend::Routed { node: address(Family::V6, NODES[0]) }]),
            routing: Routing::TO_NODES,
            sources: Sources::only(["fc00::/7".parse().unwrap()]),
            affinity: Some(600),
            keeps_clients: false,
            interception: None,
        };
        let front = Front { address: address(Family::V6, VIP), port: Port::udp(53) };
        assert_eq!(
            forwarder(&Wake::default()).await.read_back().await.unwrap(),
            [(front, frontend)].into()
        );
    });
}
