//! What becomes of real packets under the host forwarder.

use std::collections::BTreeSet;
use std::io::ErrorKind::{ConnectionRefused, TimedOut, WouldBlock};
use std::net::{TcpStream, UdpSocket};
use std::sync::mpsc::TryRecvError;
use std::time::Duration;

use kindlb::forward::{Name, Segment};
use kindlb::model::{Family, Front, Frontend, Port, Sources};
use kindlb::task::Wake;

use crate::bridge::*;
use crate::sandbox::{DEADLINE, sealed, sh, wait_for};

#[test]
fn the_host_a_neighbour_and_the_backend_itself_are_served_with_and_without_bridge_netfilter() {
    sealed(async {
        let bridge = Bridge::new();
        forwarder(&Wake::default()).await.apply(web(&NODES[..1], |_| {})).await.unwrap();
        for (family, filtering) in
            Family::BOTH.into_iter().flat_map(|family| [(family, 0), (family, 1)])
        {
            sh(&format!(
                "cd /proc/sys/net/bridge; echo {filtering} | tee bridge-nf-call-iptables bridge-nf-call-ip6tables"
            ));
            let ask = || [ask_tcp(family), ask_udp(&udp_client(family, 80)).unwrap()];
            for answers in [ask(), bridge.neighbour.run(ask), bridge.nodes[0].run(ask)] {
                assert_eq!(answers, [(NODES[0], address(family, GATEWAY)); 2]);
            }
        }
        assert_eq!(sh("ip route show table all proto 107 | grep -c 'mtu 1400'"), "2\n");
    });
}

#[test]
fn an_unlisted_port_is_refused_although_a_daemon_listens_on_it_and_ping_answers() {
    sealed(async {
        let bridge = Bridge::new();
        serve("[::]:81".parse().unwrap(), GATEWAY);
        let mut forwarder = forwarder(&Wake::default()).await;
        for segments in [web(&NODES, |_| {}), web(&NODES, passthrough)] {
            forwarder.apply(segments).await.unwrap();
            for family in Family::BOTH {
                let check = || {
                    assert_eq!(connect(family, 81).unwrap_err().kind(), ConnectionRefused);
                    assert_eq!(
                        ask_udp(&udp_client(family, 81)).unwrap_err().kind(),
                        ConnectionRefused
                    );
                    sh(&format!("ping -c1 -w20 {}", address(family, VIP)));
                };
                check();
                bridge.neighbour.run(check);
            }
        }
    });
}

#[test]
fn a_udp_sender_follows_each_change_and_a_tcp_connection_outlives_its_backend() {
    sealed(async {
        let bridge = Bridge::new();
        let_nodes_take_the_address(&bridge);
        let mut forwarder = forwarder(&Wake::default()).await;
        for (family, edit) in Family::BOTH
            .into_iter()
            .flat_map(|f| [(f, (|_| {}) as fn(&mut Frontend)), (f, passthrough)])
        {
            forwarder.apply(web(&[], edit)).await.unwrap();
            let sender = udp_client(family, 80);
            assert_eq!(ask_udp(&sender).unwrap_err().kind(), ConnectionRefused);

            forwarder.apply(web(&NODES[..1], edit)).await.unwrap();
            assert_eq!(ask_udp(&sender).unwrap().0, NODES[0]);
            let (local, bridged) = (
                connect(family, 80).unwrap(),
                bridge.neighbour.run(|| connect(family, 80).unwrap()),
            );

            forwarder.apply(web(&NODES[1..], edit)).await.unwrap();
            assert_eq!((ask_udp(&sender).unwrap().0, ask_tcp(family).0), (NODES[1], NODES[1]));
            assert_eq!((finish(local).0, finish(bridged).0), (NODES[0], NODES[0]));
        }
    });
}

#[test]
fn udp_senders_follow_a_change_to_a_few_addresses_or_to_many_at_once() {
    sealed(async {
        let _bridge = Bridge::new();
        let mut forwarder = forwarder(&Wake::default()).await;
        for count in [2, 8] {
            let addresses = (VIP..VIP + count).flat_map(|it| Family::BOTH.map(|f| address(f, it)));
            let fronts: Vec<Front> =
                addresses.map(|address| Front { address, port: Port::udp(80) }).collect();
            let to_node = |node| {
                let frontend = |front: &Front| {
                    let backend = (address(front.family(), node), NODE_PORT).into();
                    (*front, Frontend::plain(&service(&front.address.to_string()), [backend]))
                };
                vec![Segment { site: site(), frontends: fronts.iter().map(frontend).collect() }]
            };
            forwarder.apply(to_node(NODES[0])).await.unwrap();
            let sender_to = |front: &Front| {
                let sender = UdpSocket::bind((front.family().unspecified(), 0)).unwrap();
                sender.connect(front.socket()).unwrap();
                sender.set_read_timeout(Some(DEADLINE)).unwrap();
                sender
            };
            let senders: Vec<UdpSocket> = fronts.iter().map(sender_to).collect();

            for node in NODES {
                forwarder.apply(to_node(node)).await.unwrap();
                for sender in &senders {
                    assert_eq!(ask_udp(sender).unwrap().0, node, "{sender:?}");
                }
            }
        }
    });
}

#[test]
fn no_connection_is_refused_while_an_address_changes_to_passthrough() {
    sealed(async {
        let bridge = Bridge::new();
        let_nodes_take_the_address(&bridge);
        let mut forwarder = forwarder(&Wake::default()).await;
        for family in Family::BOTH.repeat(5) {
            forwarder.apply(web(&NODES, |_| {})).await.unwrap();
            let (goes_on, has_ended) = std::sync::mpsc::channel::<()>();
            let client = std::thread::spawn(move || {
                while has_ended.try_recv() == Err(TryRecvError::Empty) {
                    ask_tcp(family);
                }
            });
            forwarder.apply(web(&NODES, passthrough)).await.unwrap();
            drop(goes_on);
            client.join().unwrap();
        }
    });
}

#[test]
fn a_hold_refuses_datagrams_and_lets_a_waiting_connection_through_when_it_ends() {
    sealed(async {
        let bridge = Bridge::new();
        let_nodes_take_the_address(&bridge);
        let mut forwarder = forwarder(&Wake::default()).await;
        let held = |frontend: &mut Frontend| {
            passthrough(frontend);
            frontend.target.hold();
        };
        forwarder.apply(web(&NODES[..1], held)).await.unwrap();
        let senders = Family::BOTH.map(|family| udp_client(family, 80));
        for sender in &senders {
            assert_eq!(ask_udp(sender).unwrap_err().kind(), ConnectionRefused);
        }
        let waiting = Family::BOTH.map(|family| std::thread::spawn(move || ask_tcp(family).0));
        wait_for("both SYNs", || sh("ss -Htn state syn-sent").lines().count() == 2);

        forwarder.apply(web(&NODES[..1], passthrough)).await.unwrap();
        assert_eq!(waiting.map(|client| client.join().unwrap()), [NODES[0]; 2]);
        assert_eq!(senders.map(|sender| ask_udp(&sender).unwrap().0), [NODES[0]; 2]);
        let counters = forwarder.kernel().meter().counters().await.unwrap();
        assert_eq!(counters[&Name::new("svc/kind/default/web/v4/tcp/80")], 1);
    });
}

#[test]
fn a_connection_that_began_before_the_rules_gets_through_with_its_next_syn() {
    sealed(async {
        let _bridge = Bridge::new();
        masquerade_as_docker_does();
        // A SYN that waits for ARP is not sent again.
        for vip in Family::BOTH.map(|family| address(family, VIP)) {
            sh(&format!("ip neighbour add {vip} lladdr 02:00:00:00:00:99 dev br0"));
        }
        let early = Family::BOTH.map(|family| std::thread::spawn(move || ask_tcp(family).0));
        for family in ["ipv4", "ipv6"] {
            wait_for("the first SYN", || {
                sh(&format!("conntrack -L -f {family}")).contains("SYN_SENT")
            });
        }
        forwarder(&Wake::default()).await.apply(web(&NODES[..1], |_| {})).await.unwrap();
        assert_eq!(early.map(|client| client.join().unwrap()), [NODES[0]; 2]);
    });
}

#[test]
fn source_ranges_are_checked_before_masquerading() {
    sealed(async {
        let bridge = Bridge::new();
        let mut forwarder = forwarder(&Wake::default()).await;
        let only_neighbour =
            Sources::only(Family::BOTH.map(|family| address(family, NEIGHBOUR).into()));
        forwarder
            .apply(web(&NODES, |frontend| frontend.sources = only_neighbour.clone()))
            .await
            .unwrap();
        for family in Family::BOTH {
            bridge.neighbour.run(|| (ask_tcp(family), ask_udp(&udp_client(family, 80)).unwrap()));
            let (sender, silence) = (udp_client(family, 80), Duration::from_millis(200));
            sender.set_read_timeout(Some(silence)).unwrap();
            assert_eq!(ask_udp(&sender).unwrap_err().kind(), WouldBlock);
            assert_eq!(
                TcpStream::connect_timeout(&(address(family, VIP), 80).into(), silence)
                    .unwrap_err()
                    .kind(),
                TimedOut
            );
        }
        // Only the neighbour got as far as being counted.
        let counters = forwarder.kernel().meter().counters().await.unwrap();
        for (front, frontend) in web(&NODES, |_| {})[0].frontends.iter() {
            let name = Name::of_frontend(&frontend.owner, front);
            assert_eq!(counters[&name], 1);
            assert!(counters[&name.denied()] >= 1);
        }
    });
}

#[test]
fn affinity_and_counters_survive_a_new_backend_and_a_restart() {
    sealed(async {
        let _bridge = Bridge::new();
        let nodes_seen = |family| BTreeSet::from_iter((0..40).map(|_| ask_tcp(family).0));
        let sticky = |frontend: &mut Frontend| frontend.affinity = Some(600);
        let mut first = forwarder(&Wake::default()).await;
        first.apply(web(&NODES, |_| {})).await.unwrap();
        assert_eq!(Family::BOTH.map(nodes_seen), [NODES.into(), NODES.into()]);

        first.apply(web(&NODES[1..], sticky)).await.unwrap();
        assert_eq!(Family::BOTH.map(|family| ask_tcp(family).0), [NODES[1]; 2]);
        first.apply(web(&NODES, sticky)).await.unwrap();
        drop(first);
        let mut second = forwarder(&Wake::default()).await;
        second.apply(web(&NODES, sticky)).await.unwrap();
        assert_eq!(sh("nft list sets | grep -c expires"), "2\n");
        assert_eq!(Family::BOTH.map(nodes_seen), [[NODES[1]].into(), [NODES[1]].into()]);
        assert_eq!(
            second.kernel().meter().counters().await.unwrap()
                [&Name::new("svc/kind/default/web/v6/tcp/80")],
            81
        );

        // As when passthrough takes over from the NodePort that stood in for it.
        let passed_through = |frontend: &mut Frontend| {
            sticky(frontend);
            passthrough(frontend);
        };
        second.apply(web(&NODES, passed_through)).await.unwrap();
        assert_eq!(sh("nft list sets | grep -c expires"), "2\n");
    });
}

#[test]
fn after_a_crash_and_a_flush_the_next_process_restores_every_setting() {
    sealed(async {
        let _bridge = Bridge::new();
        sh(
            "bridge link set dev veth2 hairpin on; echo 8 >/proc/sys/net/ipv6/neigh/br0/proxy_delay",
        );
        let before = snapshot();
        forwarder(&Wake::default()).await.apply(web(&NODES, passthrough)).await.unwrap();
        // Later releases must keep reading this.
        assert!(
            snapshot().contains("alias theirs[kindlb: accept_local=0 proxy_ndp=0 proxy_delay=8]")
        );
        sh("nft flush ruleset");
        forwarder(&Wake::default()).await.apply(Vec::new()).await.unwrap();
        assert_eq!(snapshot(), before);
    });
}

#[test]
fn damage_is_noticed_through_netlink_and_repaired() {
    sealed(async {
        let (_bridge, wake) = (Bridge::new(), Wake::default());
        let mut forwarder = forwarder(&wake).await;
        forwarder.apply(web(&NODES, passthrough)).await.unwrap();
        let sorted = || {
            let mut words: Vec<String> =
                snapshot().split([' ', '\t', '\n', ',']).map(str::to_owned).collect();
            words.sort();
            words
        };
        let intact = sorted();
        for damage in [
            "nft flush ruleset",
            "nft flush chain inet kindlb dispatch",
            "nft flush map inet kindlb frontends6",
            "nft add chain inet kindlb stray",
            "nft 'flush chain inet kindlb nat-output; delete chain inet kindlb nat-output; add chain inet kindlb nat-output'",
            "ip route flush table 107000",
            "ip -6 rule delete priority 108",
            "bridge link set dev veth2 hairpin off",
        ] {
            sh(damage);
            assert_ne!(sorted(), intact, "{damage}");
            while sorted() != intact {
                tokio::time::timeout(DEADLINE, wake.wait()).await.expect(damage);
                forwarder.apply(web(&NODES, passthrough)).await.unwrap();
            }
        }
    });
}

#[test]
fn a_neighbour_that_remembers_another_holder_is_told_of_the_new_one() {
    sealed(async {
        let bridge = Bridge::new();
        for vip in Family::BOTH.map(|family| address(family, VIP)) {
            bridge.neighbour.run(|| {
                sh(&format!("ip neighbour add {vip} lladdr 02:00:00:00:00:99 dev eth0 nud stale"))
            });
        }
        forwarder(&Wake::default()).await.apply(web(&NODES, |_| {})).await.unwrap();
        wait_for("the announcements", || {
            !bridge.neighbour.run(|| sh("ip neighbour")).contains("02:00:00:00:00:99")
        });
    });
}

#[test]
fn an_address_that_the_kernel_refuses_fails_alone() {
    sealed(async {
        let _bridge = Bridge::new();
        sh("echo 1 >/proc/sys/net/ipv6/conf/br0/disable_ipv6");
        let mut forwarder = forwarder(&Wake::default()).await;
        forwarder.apply(web(&NODES[..1], |_| {})).await.unwrap();
        assert_eq!(
            Vec::from_iter(forwarder.rejected_addresses().keys()),
            [&address(Family::V6, VIP)]
        );
        assert_eq!(ask_tcp(Family::V4).0, NODES[0]);
    });
}
