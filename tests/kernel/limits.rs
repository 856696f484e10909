//! Large Services, and kernels that have less to offer.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use kindlb::forward::host::HostKernel;
use kindlb::forward::rules::{Change, Table, build, diff, pieces, requirements, text};
use kindlb::forward::{Forwarder, Kernel, Mode, Name, Segment, TooLarge};
use kindlb::model::{Family, Front, Frontend, Port, Sources};
use kindlb::task::Wake;
use tokio::time::timeout;

use crate::bridge::*;
use crate::sandbox::{rootless, sealed};
use crate::unkind::Unkind;

/// One Service whose ranges admit the gateway and so many others, no two of them adjacent.
fn large(ports: u16, ranges: u16, node: u8) -> Vec<Segment> {
    let others = (0..ranges)
        .map(|number| format!("10.{}.{}.0/25", number / 256, number % 256).parse().unwrap());
    let sources = Sources::only(others.chain([address(Family::V4, GATEWAY).into()]));
    let plain =
        Frontend::plain(&service("large"), [SocketAddr::new(address(Family::V4, node), NODE_PORT)]);
    let frontend = Frontend { sources, ..plain };
    let front = |number| Front { address: address(Family::V4, VIP), port: Port::tcp(number) };
    let frontends = (1..=ports).map(|number| (front(number), frontend.clone())).collect();
    vec![Segment { site: site(), frontends }]
}

#[test]
fn a_service_costs_its_ports_plus_its_ranges() {
    sealed(async {
        let _bridge = Bridge::new();
        let (mut forwarder, wanted) =
            (forwarder(&Wake::default()).await, large(1000, 999, NODES[0]));
        let rules: usize =
            build::ruleset(&wanted).chains.values().map(|chain| chain.rules.len()).sum();
        assert!(rules < 6000, "{rules}");
        forwarder.apply(wanted.clone()).await.unwrap();
        assert_eq!(finish(connect(Family::V4, 1000).unwrap()).0, NODES[0]);
        assert!(forwarder.read_back().await.unwrap() == wanted[0].frontends);
    });
}

#[test]
fn in_a_user_namespace_a_transaction_can_be_too_large() {
    // The kernel doubles the limit, and this change is a message of more than 32 bytes.
    let limit = std::fs::read_to_string("/proc/sys/net/core/wmem_max");
    let changes = limit.map_or(4 << 20, |text| text.trim().parse::<usize>().unwrap()) / 16;
    rootless(async {
        let mut kernel = HostKernel::open(Wake::default()).await.unwrap();
        assert!(
            kernel
                .send(&vec![Change::AddTable; changes], Mode::Commit)
                .await
                .unwrap_err()
                .is::<TooLarge>()
        );
    });
}

#[test]
fn a_table_that_fits_no_message_is_loaded_changed_and_reloaded_in_pieces() {
    sealed(async {
        let _bridge = Bridge::new();
        let cramped = async || {
            let mut kernel = Unkind::open().await;
            kernel.largest = 128;
            Forwarder::new(kernel)
        };
        let (mut first, mut second, ports) = (cramped().await, cramped().await, 600);
        for (is_first, ports, ranges, node) in [
            (true, ports, 600, NODES[0]),
            (true, ports - 5, 601, NODES[1]),
            (false, ports - 9, 602, NODES[0]),
        ] {
            let (forwarder, wanted) =
                (if is_first { &mut first } else { &mut second }, large(ports, ranges, node));
            forwarder.apply(wanted.clone()).await.unwrap();
            assert_eq!(
                [1, ports].map(|port| finish(connect(Family::V4, port).unwrap()).0),
                [node; 2]
            );
            let listing = HostKernel::open(Wake::default()).await.unwrap().list().await.unwrap();
            assert!(listing.resembles(&build::ruleset(&wanted)));
        }
        // The table was never replaced, or the counter of the first port would have started again.
        let listing = HostKernel::open(Wake::default()).await.unwrap().list().await.unwrap();
        assert_eq!(listing.counters[&Name::new("svc/kind/default/large/v4/tcp/1")], 3);
    });
}

#[test]
fn a_table_that_changes_while_it_is_read_is_listed_as_it_was_at_one_moment() {
    sealed(async {
        let open = async || HostKernel::open(Wake::default()).await.unwrap();
        let (mut writer, mut reader) = (open().await, open().await);
        let states = NODES.map(|node| build::ruleset(&large(40, 1, node)));
        let load = diff::update(&Default::default(), &states[0]);
        writer.send(&load, Mode::Commit).await.unwrap();
        let is_writing = Cell::new(true);
        let write = async {
            // There are fewer changes than a listing has attempts.
            for turn in 0..19 {
                let changes = diff::update(&states[turn % 2], &states[(turn + 1) % 2]);
                writer.send(&changes, Mode::Commit).await.unwrap();
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            is_writing.set(false);
        };
        let read = async {
            while is_writing.get() {
                let listing = reader.list().await.unwrap();
                assert!(states.iter().any(|state| listing.resembles(state)));
            }
        };
        tokio::join!(write, read);
    });
}

#[test]
fn a_listing_outlasts_a_burst_of_small_commits() {
    sealed(async {
        let open = async || HostKernel::open(Wake::default()).await.unwrap();
        let (mut writer, mut reader) = (open().await, open().await);
        let states = [400, 401].map(|ports| build::ruleset(&large(ports, 1, NODES[0])));
        writer.send(&diff::update(&Default::default(), &states[0]), Mode::Commit).await.unwrap();
        let changes = [diff::update(&states[0], &states[1]), diff::update(&states[1], &states[0])];
        let burst = async {
            for change in changes.iter().cycle() {
                writer.send(change, Mode::Commit).await.unwrap();
            }
        };
        let (_, listing) = tokio::join!(timeout(Duration::from_secs(1), burst), reader.list());
        let listing = listing.unwrap();
        assert!(states.iter().any(|state| listing.resembles(state)));
    });
}

#[test]
fn without_numgen_two_nodes_share_the_connections() {
    sealed(async {
        let _bridge = Bridge::new();
        Forwarder::new(Unkind::open().await).apply(web(&NODES, |_| {})).await.unwrap();
        let first = (0..400).filter(|_| ask_tcp(Family::V4).0 == NODES[0]).count();
        assert!((130..270).contains(&first), "{first}");
    });
}

#[test]
fn a_kernel_that_lacks_an_option_is_told_which_and_the_manual_lists_them_all() {
    sealed(async {
        add_bridge();
        let mut named = BTreeSet::new();
        for lacks in [
            "ct direction",
            "ct mark",
            "dnat",
            "masquerade",
            "reject",
            "add counter",
            "counter name",
            "add table",
        ] {
            let mut kernel = Unkind::open().await;
            kernel.lacks = lacks;
            let error = Forwarder::new(kernel).apply(web(&NODES, |_| {})).await.unwrap_err();
            named.insert(
                error
                    .to_string()
                    .split([' ', ':'])
                    .find(|word| word.starts_with("CONFIG_"))
                    .unwrap()
                    .to_owned(),
            );
        }
        let options =
            requirements::all().into_iter().map(|requirement| requirement.option.to_owned());
        assert_eq!(named, options.collect());
        assert!(
            named.iter().all(|option| include_str!("../../docs/platforms.md").contains(option))
        );
    });
}

#[test]
fn in_pieces_new_ranges_are_complete_before_any_frontend_uses_them() {
    let [old, new] = [600, 601].map(|ranges| build::ruleset(&large(200, ranges, NODES[0])));
    let script = text::script(Table::Inet, &pieces::cut(diff::update(&old, &new)).concat());
    let first_use = script.find("!= @sources4").unwrap();
    assert!(script.rfind("add element inet kindlb sources4").unwrap() < first_use);
}
