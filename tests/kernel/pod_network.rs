//! Pods behind the nodes of the bridge.

use std::net::{IpAddr, SocketAddr};

use kindlb::forward::Segment;
use kindlb::model::{Backend, Family, Routing, Target};

use crate::bridge::*;
use crate::sandbox::{Namespace, sh};

/// Every node has pods of the same addresses, as the nodes of different clusters do.
pub fn pod(family: Family, node: u8, number: u16) -> Backend {
    let [high, low] = (number + 1).to_be_bytes();
    let ip: IpAddr = family
        .either(format!("10.244.{high}.{low}"), format!("fd00:244:{high}::{low}"))
        .parse()
        .unwrap();
    Backend::Pod {
        address: SocketAddr::new(ip, NODE_PORT),
        node: address(family, node),
        id: u64::from(node) << 16 | u64::from(number),
    }
}

/// Has a node answer for every pod address, with its own number.
pub fn give_pods(node: &Namespace, gateways: [IpAddr; 2]) {
    let [ipv4, ipv6] = gateways;
    node.run(|| {
        sh(&format!(
            "ip route add default via {ipv4}; ip route add default via {ipv6}
             nft 'add table inet pods; add chain inet pods in {{ type nat hook prerouting priority 0; }};
                  add rule inet pods in ip daddr 10.244.0.0/16 redirect
                  add rule inet pods in ip6 daddr fd00:244::/32 redirect'"
        ))
    });
}

pub fn bridge_with_pods() -> Bridge {
    let bridge = Bridge::new();
    for node in &bridge.nodes {
        give_pods(node, Family::BOTH.map(|family| address(family, GATEWAY)));
    }
    bridge
}

/// Works as [`web`], with these pods as the backends. Each is given by its node and its number.
pub fn web_on_pods(pods: &[(u8, u16)]) -> Vec<Segment> {
    let mut segments = web(&[], |_| {});
    segments[0].frontends.edit(|front, frontend| {
        frontend.target =
            Target::to(pods.iter().map(|(node, number)| pod(front.family(), *node, *number)));
        (frontend.routing, frontend.keeps_clients) = (Routing::TO_PODS, true);
    });
    segments
}

pub fn set_bridge_netfilter(value: u8) {
    sh(&format!(
        "cd /proc/sys/net/bridge; echo {value} | tee bridge-nf-call-iptables bridge-nf-call-ip6tables"
    ));
}

/// Asks by TCP and by UDP.
pub fn ask_both(family: Family) -> [Answer; 2] {
    [ask_tcp(family), ask_udp(&udp_client(family, 80)).unwrap()]
}
