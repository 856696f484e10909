//! Neighbours that keep their own address.

use std::net::{SocketAddr, TcpStream, UdpSocket};

use kindlb::forward::Forwarder;
use kindlb::model::{Family, Frontend};
use kindlb::task::Wake;

use crate::bridge::*;
use crate::pod_network::*;
use crate::sandbox::{DEADLINE, sealed, sh};
use crate::unkind::Unkind;

fn keeping(frontend: &mut Frontend) {
    frontend.keeps_clients = true;
}

#[test]
fn a_neighbour_keeps_its_address_through_a_node_port_and_in_passthrough() {
    sealed(async {
        let bridge = Bridge::new();
        let_nodes_take_the_address(&bridge);
        sh("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter");
        let mut forwarder = forwarder(&Wake::default()).await;
        let routed = |frontend: &mut Frontend| {
            passthrough(frontend);
            keeping(frontend);
        };
        for (segments, netfilter) in [web(&NODES[..1], keeping), web(&NODES[..1], routed)]
            .into_iter()
            .flat_map(|it| [(it.clone(), 0), (it, 1)])
        {
            forwarder.apply(segments).await.unwrap();
            set_bridge_netfilter(netfilter);
            for family in Family::BOTH {
                let seen_as = |client| [(NODES[0], address(family, client)); 2];
                assert_eq!(bridge.neighbour.run(|| ask_both(family)), seen_as(NEIGHBOUR));
                assert_eq!(bridge.nodes[1].run(|| ask_both(family)), seen_as(GATEWAY));
            }
        }
    });
}

#[test]
fn the_same_neighbour_still_reaches_the_node_port_by_itself_behind_a_strict_firewall() {
    sealed(async {
        let bridge = Bridge::new();
        set_bridge_netfilter(0);
        sh("nft 'add table inet theirs; add chain inet theirs forward { type filter hook forward priority 10; };
            add rule inet theirs forward ct state invalid drop'");
        forwarder(&Wake::default()).await.apply(web(&NODES[..1], keeping)).await.unwrap();
        for family in Family::BOTH {
            let node_port = SocketAddr::new(address(family, NODES[0]), NODE_PORT);
            let answers = bridge.neighbour.run(|| {
                [ask_tcp(family), finish(TcpStream::connect_timeout(&node_port, DEADLINE).unwrap())]
            });
            assert_eq!(answers, [(NODES[0], address(family, NEIGHBOUR)); 2]);
        }
    });
}

#[test]
fn a_reply_in_fragments_reaches_a_neighbour() {
    sealed(async {
        let bridge = Bridge::new();
        set_bridge_netfilter(0);
        let mut segments = web(&[], keeping);
        segments[0].frontends.edit(|front, frontend| {
            frontend.target =
                Frontend::plain(&frontend.owner, [(address(front.family(), NODES[0]), 53).into()])
                    .target;
        });
        forwarder(&Wake::default()).await.apply(segments).await.unwrap();
        for family in Family::BOTH {
            let server =
                bridge.nodes[0].run(|| UdpSocket::bind((address(family, NODES[0]), 53)).unwrap());
            server.set_read_timeout(Some(DEADLINE)).unwrap();
            let client = bridge.neighbour.run(|| udp_client(family, 80));
            client.send(b"?").unwrap();
            let (_, seen) = server.recv_from(&mut [0; 1]).unwrap();
            server.send_to(&[0; 5000], seen).unwrap();
            assert_eq!(
                (seen.ip(), client.recv(&mut [0; 6000]).unwrap()),
                (address(family, NEIGHBOUR), 5000)
            );
        }
    });
}

#[test]
fn an_open_connection_outlives_a_restart_and_the_last_frontend_that_keeps_clients() {
    sealed(async {
        let bridge = Bridge::new();
        set_bridge_netfilter(0);
        let before = snapshot();
        forwarder(&Wake::default()).await.apply(web(&NODES, keeping)).await.unwrap();
        let open = bridge.neighbour.run(|| connect(Family::V4, 80).unwrap());

        let mut next = forwarder(&Wake::default()).await;
        next.apply(web(&NODES, |_| {})).await.unwrap();
        assert_eq!(finish(open).1, address(Family::V4, NEIGHBOUR));
        assert_eq!(bridge.neighbour.run(|| ask_tcp(Family::V4)).1, address(Family::V4, GATEWAY));
        next.apply(Vec::new()).await.unwrap();
        assert_eq!(snapshot(), before);
    });
}

#[test]
fn the_bridge_table_is_repaired_and_follows_a_new_mac_address() {
    sealed(async {
        let (_bridge, wake) = (Bridge::new(), Wake::default());
        let mut forwarder = forwarder(&wake).await;
        forwarder.apply(web(&NODES, keeping)).await.unwrap();
        for (damage, mac) in [
            ("nft delete table bridge kindlb", "02:00:00:00:00:01"),
            ("ip link set br0 address 02:00:00:00:00:07", "02:00:00:00:00:07"),
        ] {
            sh(damage);
            while !sh("nft list ruleset").contains(&format!("ether daddr set {mac}")) {
                tokio::time::timeout(DEADLINE, wake.wait()).await.expect(damage);
                forwarder.apply(web(&NODES, keeping)).await.unwrap();
            }
        }
    });
}

#[test]
fn a_kernel_without_bridge_tables_masquerades_instead() {
    sealed(async {
        let bridge = Bridge::new();
        set_bridge_netfilter(0);
        let mut kernel = Unkind::open().await;
        kernel.lacks = "bridge";
        Forwarder::new(kernel).apply(web(&NODES, keeping)).await.unwrap();
        assert_eq!(bridge.neighbour.run(|| ask_tcp(Family::V4)).1, address(Family::V4, GATEWAY));
        assert_eq!(sh("nft list tables"), "table inet kindlb\n");
    });
}

#[test]
fn fragments_on_another_port_still_pass_between_a_neighbour_and_its_node() {
    sealed(async {
        let bridge = Bridge::new();
        set_bridge_netfilter(0);
        forwarder(&Wake::default()).await.apply(web(&NODES[..1], keeping)).await.unwrap();
        for family in Family::BOTH {
            bridge.neighbour.run(|| ask_tcp(family));
            let bind = |host| UdpSocket::bind((address(family, host), 4789)).unwrap();
            let ends =
                [bridge.neighbour.run(|| bind(NEIGHBOUR)), bridge.nodes[0].run(|| bind(NODES[0]))];
            for (from, to) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
                to.set_read_timeout(Some(DEADLINE)).unwrap();
                from.send_to(&[0; 5000], to.local_addr().unwrap()).unwrap();
                assert_eq!(to.recv(&mut [0; 6000]).unwrap(), 5000);
            }
        }
    });
}

#[test]
fn an_open_connection_outlives_a_repair_of_the_bridge_table() {
    sealed(async {
        let (bridge, wake) = (Bridge::new(), Wake::default());
        set_bridge_netfilter(0);
        let mut forwarder = forwarder(&wake).await;
        forwarder.apply(web(&NODES, keeping)).await.unwrap();
        let open = Family::BOTH.map(|family| bridge.neighbour.run(|| connect(family, 80).unwrap()));
        sh("nft delete table bridge kindlb");
        while !sh("nft list tables").contains("bridge") {
            tokio::time::timeout(DEADLINE, wake.wait()).await.unwrap();
            forwarder.apply(web(&NODES, keeping)).await.unwrap();
        }
        assert_eq!(
            open.map(|it| finish(it).1),
            Family::BOTH.map(|family| address(family, NEIGHBOUR))
        );
    });
}
