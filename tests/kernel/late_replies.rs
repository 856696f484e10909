//! A reply that finds no conntrack entry starts one the wrong way round. The client's next
//! datagrams count as that entry's replies, so they meet no NAT rule and keep it alive.

use std::net::{SocketAddr, UdpSocket};

use kindlb::model::Family;
use kindlb::task::Wake;
use socket2::{Domain, Socket, Type};

use crate::bridge::*;
use crate::pod_network::set_bridge_netfilter;
use crate::sandbox::{DEADLINE, Namespace, sealed};

/// Sends `client` a datagram from the load balancer's address, as a node in passthrough or a
/// forwarder container does. Returns once it has passed the bridge.
fn reply_late(node: &Namespace, client_machine: Option<&Namespace>, client: &UdpSocket) {
    let to = client.local_addr().unwrap();
    let family = Family::of(to.ip());
    let bind = || UdpSocket::bind((to.ip(), 0)).unwrap();
    let witness = client_machine.map_or_else(bind, |machine| machine.run(bind));
    witness.set_read_timeout(Some(DEADLINE)).unwrap();

    node.run(|| {
        let socket = Socket::new(Domain::for_address(to), Type::DGRAM, None).unwrap();
        socket.set_ip_transparent_v4(true).unwrap();
        socket.bind(&SocketAddr::new(address(family, VIP), 80).into()).unwrap();
        socket.send_to(b"late", &to.into()).unwrap();
        // This follows the same way, and no rule stops it.
        let follower = UdpSocket::bind((family.unspecified(), 0)).unwrap();
        follower.send_to(b"passed", witness.local_addr().unwrap()).unwrap();
    });
    witness.recv(&mut [0; 8]).unwrap();

    client.set_nonblocking(true).unwrap();
    client.recv(&mut [0; 8]).ok();
    client.set_nonblocking(false).unwrap();
}

#[test]
fn a_reply_from_before_the_rules_does_not_end_its_flow() {
    sealed(async {
        let bridge = Bridge::new();
        set_bridge_netfilter(1);
        masquerade_as_docker_does();
        let mut clients = Vec::new();
        for family in Family::BOTH {
            for machine in [None, Some(&bridge.neighbour)] {
                let open = || udp_client(family, 80);
                let client = machine.map_or_else(open, |machine| machine.run(open));
                reply_late(&bridge.nodes[1], machine, &client);
                clients.push(client);
            }
        }

        forwarder(&Wake::default()).await.apply(web(&NODES[..1], |_| {})).await.unwrap();
        for client in &clients {
            assert_eq!(ask_udp(client).unwrap().0, NODES[0], "{client:?}");
        }
    });
}

#[test]
fn a_reply_from_the_last_forwarder_does_not_end_its_flow() {
    sealed(async {
        let bridge = Bridge::new();
        set_bridge_netfilter(1);
        forwarder(&Wake::default()).await.apply(web(&NODES[..1], |_| {})).await.unwrap();
        for family in Family::BOTH {
            let client = bridge.neighbour.run(|| udp_client(family, 80));
            reply_late(&bridge.nodes[1], Some(&bridge.neighbour), &client);
            assert_eq!(ask_udp(&client).unwrap().0, NODES[0], "{client:?}");
        }
    });
}
