//! Delivery straight to pods.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, TcpStream};

use kindlb::forward::rules::build;
use kindlb::forward::{Role, Segment, Site};
use kindlb::model::{
    Backend, Family, Front, Frontend, Owner, Port, Routing, Subnet, Target, Weights,
};
use kindlb::task::Wake;

use crate::bridge::*;
use crate::pod_network::*;
use crate::sandbox::{DEADLINE, Namespace, sealed, sh};

#[test]
fn every_client_is_served_under_every_reverse_path_filter() {
    sealed(async {
        let bridge = bridge_with_pods();
        // These are the rules of firewalld and of NixOS.
        for priority in [10, -150] {
            sh(&format!(
                "nft 'add table inet theirs; add chain inet theirs at{priority} {{ type filter hook prerouting priority {priority}; }};
                 add rule inet theirs at{priority} meta l4proto {{ tcp, udp }} fib saddr . mark . iif oif missing drop'"
            ));
        }
        let before = snapshot();
        let mut forwarder = forwarder(&Wake::default()).await;
        forwarder.apply(web_on_pods(&[(NODES[0], 0)])).await.unwrap();
        for (filter, netfilter) in [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1)] {
            sh(&format!("echo {filter} >/proc/sys/net/ipv4/conf/all/rp_filter"));
            set_bridge_netfilter(netfilter);
            for family in Family::BOTH {
                let seen_as = |client| [(NODES[0], address(family, client)); 2];
                assert_eq!(ask_both(family), seen_as(GATEWAY));
                assert_eq!(bridge.neighbour.run(|| ask_both(family)), seen_as(NEIGHBOUR));
                for node in &bridge.nodes {
                    assert_eq!(node.run(|| ask_both(family)), seen_as(GATEWAY));
                }
            }
        }
        forwarder.apply(Vec::new()).await.unwrap();
        assert_eq!(snapshot(), before);
    });
}

#[test]
fn a_private_frontend_costs_a_search_of_conntrack_only_where_the_rules_were_unknown() {
    sealed(async {
        let _bridge = bridge_with_pods();
        let [client, vip] = [GATEWAY, VIP].map(|host| address(Family::V4, host));
        let private = Owner::system("proxy/kind");
        for (owner, knows_rules, is_searched) in
            [(service("web"), true, true), (private.clone(), false, true), (private, true, false)]
        {
            let mut forwarder = forwarder(&Wake::default()).await;
            if knows_rules {
                forwarder.apply(Vec::new()).await.unwrap();
            }
            // Only a search would delete this entry.
            sh(&format!(
                "conntrack -I -p tcp -s {client} -d {vip} --sport 999 --dport 80 --state SYN_SENT -t 60"
            ));
            let mut segments = web_on_pods(&[(NODES[0], 0)]);
            segments[0].frontends.retain(|front, _| front.port == Port::tcp(80));
            segments[0].frontends.edit(|_, it| it.owner = owner.clone());
            forwarder.apply(segments).await.unwrap();
            assert_eq!(!sh("conntrack -L").contains("sport=999"), is_searched, "{owner}");
            forwarder.apply(Vec::new()).await.unwrap();
        }
    });
}

const OTHER_NODE: u8 = 42;

/// Adds a second network, whose one node has the same last byte as the first one here.
fn other_network() -> (Namespace, Segment) {
    let ip = |text: &str| text.parse::<IpAddr>().unwrap();
    let node = Namespace::new();
    sh(&format!(
        "ip link add br1 type bridge; ip link set br1 up; ip address add 172.19.0.1/16 dev br1
         ip address add fc01::1/64 dev br1 nodad
         ip link add other type veth peer name eth0 netns {}; ip link set other master br1 up",
        node.path()
    ));
    node.run(|| {
        sh("ip link set eth0 up; ip address add 172.19.0.2/16 dev eth0; ip address add fc01::2/64 dev eth0 nodad");
        serve((ip("::"), NODE_PORT).into(), OTHER_NODE);
    });
    give_pods(&node, [ip("172.19.0.1"), ip("fc01::1")]);

    let subnet = Subnet { prefix: "172.19.0.0/16".parse().unwrap(), gateway: ip("172.19.0.1") };
    let mut site = Site::new(Role::Bridge, "br1", vec![subnet], vec![subnet.gateway]);
    site.nodes.insert(ip("172.19.0.2"), "other".to_owned());
    let backend = Backend::Pod {
        address: (ip("10.244.0.1"), NODE_PORT).into(),
        node: ip("172.19.0.2"),
        id: 1,
    };
    let frontend = Frontend {
        target: Target::to([backend]),
        routing: Routing::TO_PODS,
        ..Frontend::plain(&service("other"), [])
    };
    let front = Front { address: ip("172.19.0.200"), port: Port::tcp(80) };
    (node, Segment { site, frontends: [(front, frontend)].into() })
}

#[test]
fn two_networks_with_the_same_pod_stay_apart_across_a_restart() {
    sealed(async {
        let _bridge = bridge_with_pods();
        let (_node, other) = other_network();
        let other_address: SocketAddr = other.frontends.keys().next().unwrap().socket();
        let open = || {
            [
                connect(Family::V4, 80).unwrap(),
                TcpStream::connect_timeout(&other_address, DEADLINE).unwrap(),
            ]
        };
        let both = [web_on_pods(&[(NODES[0], 0)]), vec![other.clone()]].concat();

        // The second network gets the contested mark, which a fresh start would give to the first.
        let mut first = forwarder(&Wake::default()).await;
        first.apply(vec![other]).await.unwrap();
        first.apply(both.clone()).await.unwrap();
        let earlier = open();
        drop(first);
        forwarder(&Wake::default()).await.apply(both).await.unwrap();
        for streams in [earlier, open()] {
            assert_eq!(streams.map(|stream| finish(stream).0), [NODES[0], OTHER_NODE]);
        }
    });
}

#[test]
fn a_udp_flow_follows_its_pod_and_a_tcp_connection_outlives_it() {
    sealed(async {
        let bridge = bridge_with_pods();
        let mut forwarder = forwarder(&Wake::default()).await;
        for family in Family::BOTH {
            forwarder.apply(web_on_pods(&[(NODES[0], 0)])).await.unwrap();
            let sender = udp_client(family, 80);
            assert_eq!(ask_udp(&sender).unwrap().0, NODES[0]);
            let open = [
                connect(family, 80).unwrap(),
                bridge.neighbour.run(|| connect(family, 80).unwrap()),
            ];

            forwarder.apply(web_on_pods(&[(NODES[1], 300)])).await.unwrap();
            assert_eq!(ask_udp(&sender).unwrap().0, NODES[1]);
            forwarder.apply(web_on_pods(&[])).await.unwrap();
            assert_eq!(open.map(|stream| finish(stream).0), [NODES[0]; 2]);
        }
    });
}

fn flows(protocol: &str) -> usize {
    sh(&format!("conntrack -L -p {protocol} --orig-dst 172.18.0.200")).lines().count()
}

#[test]
fn a_pod_that_gets_the_address_of_another_gets_neither_its_flows_nor_its_clients() {
    sealed(async {
        let _bridge = bridge_with_pods();
        let with_id = |new_id: u64| {
            let mut segments = web_on_pods(&[(NODES[0], 0)]);
            segments[0].frontends.edit(|_, frontend| {
                let Backend::Pod { address, node, .. } = frontend.backends()[0] else { panic!() };
                frontend.target = Target::to([Backend::Pod { address, node, id: new_id }]);
                frontend.affinity = Some(600);
            });
            segments
        };
        let remembered = || sh("nft list table inet kindlb").matches("expires").count();
        let mut forwarder = forwarder(&Wake::default()).await;
        forwarder.apply(with_id(1)).await.unwrap();
        ask_udp(&udp_client(Family::V4, 80)).unwrap();
        let _open = connect(Family::V4, 80).unwrap();
        assert_eq!((flows("udp"), flows("tcp"), remembered()), (1, 1, 2));
        forwarder.apply(with_id(2)).await.unwrap();
        assert_eq!((flows("udp"), flows("tcp"), remembered()), (0, 0, 0));

        // A pod that was not ready for a while keeps its connections, and a later successor does not get them.
        let _open = connect(Family::V4, 80).unwrap();
        for (id, left) in [(2, 1), (3, 0)] {
            forwarder.apply(web_on_pods(&[])).await.unwrap();
            forwarder.apply(with_id(id)).await.unwrap();
            assert_eq!(flows("tcp"), left);
        }
    });
}

#[test]
fn no_flow_outlives_the_mark_that_keeps_it_from_another_cluster() {
    sealed(async {
        let _bridge = bridge_with_pods();
        let mut forwarder = forwarder(&Wake::default()).await;
        let mut handed_over = web_on_pods(&[]);
        handed_over[0].site.nodes.insert(address(Family::V4, NODES[0]), "other".to_owned());
        for next in [handed_over, Vec::new()] {
            forwarder.apply(web_on_pods(&[(NODES[0], 0)])).await.unwrap();
            let _open = connect(Family::V4, 80).unwrap();
            assert_eq!(flows("tcp"), 1);
            forwarder.apply(next).await.unwrap();
            assert_eq!(flows("tcp"), 0);
        }
    });
}

#[test]
fn five_hundred_pods_share_the_connections_evenly_however_they_are_spread_over_nodes() {
    sealed(async {
        let _bridge = bridge_with_pods();
        let pods: Vec<_> =
            (0..500).map(|number| (NODES[usize::from(number >= 100)], number)).collect();
        let mut forwarder = forwarder(&Wake::default()).await;
        let wanted = web_on_pods(&pods);
        forwarder.apply(wanted.clone()).await.unwrap();
        assert!(forwarder.read_back().await.unwrap() == wanted[0].frontends);

        // The mean is 400 and the standard deviation 18.
        let on_first = (0..2000).filter(|_| ask_tcp(Family::V4).0 == NODES[0]).count();
        assert!((290..510).contains(&on_first), "{on_first}");
        // About 9 pods are expected to get none.
        let counters = forwarder.kernel().meter().counters().await.unwrap();
        let used: BTreeSet<_> = counters
            .iter()
            .filter(|(name, count)| name.as_str().contains("/pod/") && **count > 0)
            .collect();
        assert!(used.len() > 460, "{}", used.len());
    });
}

#[test]
fn connections_of_every_mode_outlive_a_change_to_each_other_one() {
    sealed(async {
        let bridge = bridge_with_pods();
        let_nodes_take_the_address(&bridge);
        sh("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter");
        let keeping = |frontend: &mut Frontend| {
            passthrough(frontend);
            frontend.keeps_clients = true;
        };
        let mut modes =
            [web(&NODES[..1], keeping), web_on_pods(&[(NODES[1], 0)]), web(&NODES[..1], |_| {})];
        // This is the planner's part.
        for segments in &mut modes {
            segments[0]
                .frontends
                .edit(|_, frontend| frontend.routing = Routing::TO_NODES.and(Routing::TO_PODS));
        }
        let mut forwarder = forwarder(&Wake::default()).await;
        for (from, to) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
            forwarder.apply(modes[from].clone()).await.unwrap();
            let open = || Family::BOTH.map(|family| connect(family, 80).unwrap());
            let streams = [open(), bridge.neighbour.run(open)];
            forwarder.apply(modes[to].clone()).await.unwrap();
            for stream in streams.into_iter().flatten() {
                assert_eq!(finish(stream).0, NODES[from % 2], "from {from} to {to}");
            }
        }
    });
}

#[test]
fn among_many_pods_a_client_keeps_its_own_and_every_chain_fits_one_piece() {
    sealed(async {
        let _bridge = bridge_with_pods();
        let pods: Vec<_> =
            (0..500).map(|number| (NODES[usize::from(number % 2)], number)).collect();
        let mut wanted = web_on_pods(&pods);
        wanted[0]
            .frontends
            .retain(|front, _| front.address.is_ipv4() && front.port == Port::tcp(80));
        wanted[0].frontends.edit(|_, frontend| frontend.affinity = Some(600));
        let mut forwarder = forwarder(&Wake::default()).await;
        forwarder.apply(wanted.clone()).await.unwrap();
        assert!(forwarder.read_back().await.unwrap() == wanted[0].frontends);

        let nodes: BTreeSet<u8> = (0..40).map(|_| ask_tcp(Family::V4).0).collect();
        let counters = forwarder.kernel().meter().counters().await.unwrap();
        let used =
            counters.iter().filter(|(name, count)| name.as_str().contains("/pod/") && **count > 0);
        assert_eq!((nodes.len(), used.count()), (1, 1));
        assert!(build::ruleset(&wanted).chains.values().all(|chain| chain.rules.len() < 100));
    });
}

#[test]
fn a_node_that_goes_takes_no_flow_of_another_network_with_it() {
    sealed(async {
        let _bridge = bridge_with_pods();
        let (_node, other) = other_network();
        let web = web_on_pods(&[(NODES[0], 0)]);
        let mut forwarder = forwarder(&Wake::default()).await;
        // The other network gets the mark for IPv4, and this one gets the same mark for IPv6.
        forwarder.apply(vec![other.clone()]).await.unwrap();
        forwarder.apply([web.clone(), vec![other]].concat()).await.unwrap();
        let _open = connect(Family::V6, 80).unwrap();
        forwarder.apply(web).await.unwrap();
        assert_eq!(sh("conntrack -L -f ipv6 -p tcp --dport 80").lines().count(), 1);
    });
}

#[test]
fn weights_share_out_the_connections_and_are_read_back() {
    sealed(async {
        let _bridge = bridge_with_pods();
        let mut wanted = web_on_pods(&[(NODES[0], 0), (NODES[1], 1)]);
        wanted[0].frontends.edit(|_, frontend| {
            let of = frontend.backends().iter().copied().zip([700, 100]).collect();
            frontend.weights = Weights { of, refused: 200 };
        });
        let mut forwarder = forwarder(&Wake::default()).await;
        forwarder.apply(wanted.clone()).await.unwrap();
        assert_eq!(forwarder.read_back().await.unwrap(), wanted[0].frontends);

        let answers: Vec<_> =
            (0..1000).map(|_| connect(Family::V4, 80).ok().map(|it| finish(it).0)).collect();
        for (answer, expected) in [(Some(NODES[0]), 700), (Some(NODES[1]), 100), (None, 200)] {
            // The standard deviation is at most 15.
            let count = answers.iter().filter(|it| **it == answer).count();
            assert!(count.abs_diff(expected) < 80, "{answer:?}: {count}");
        }
    });
}
