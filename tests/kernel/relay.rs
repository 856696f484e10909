//! Relays on real loopback sockets.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use kindlb::model::{Protocol, RelayConfig, Sources};
use kindlb::stream::{Budget, Limit, Relay, UDP_IDLE};
use kindlb::task::Wake;

use crate::sandbox::sealed;

const ANY_PORT: &str = "127.0.0.1:0";

fn to(upstream: SocketAddr) -> RelayConfig {
    RelayConfig {
        upstreams: vec![upstream],
        this_machine: true,
        others: Sources::Anyone,
        detour: None,
    }
}

fn relay(protocol: Protocol, upstream: SocketAddr, descriptors: usize) -> Relay {
    let budget = Budget::of(descriptors, Wake::default());
    Relay::open(ANY_PORT.parse().unwrap(), protocol, to(upstream), &budget, &Default::default())
        .unwrap()
}

async fn udp_socket() -> UdpSocket {
    UdpSocket::bind(ANY_PORT).await.unwrap()
}

async fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut datagram = Vec::with_capacity(1 << 16);
    let (_, from) =
        tokio::time::timeout(Duration::from_secs(20), socket.recv_buf_from(&mut datagram))
            .await
            .unwrap()
            .unwrap();
    (datagram, from)
}

#[test]
fn out_of_descriptors_a_new_client_is_reset_and_an_old_one_half_closes_in_peace() {
    sealed(async {
        let server = TcpListener::bind(ANY_PORT).await.unwrap();
        let relay = relay(Protocol::Tcp, server.local_addr().unwrap(), 3);
        let mut old = TcpStream::connect(relay.address()).await.unwrap();
        let (mut served, _) = server.accept().await.unwrap();
        assert_eq!(relay.limit_reached(), None);

        let refused = async { TcpStream::connect(relay.address()).await?.read_u8().await };
        assert_eq!(refused.await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(relay.limit_reached(), Some(Limit::Descriptors));

        old.write_all(b"question").await.unwrap();
        old.shutdown().await.unwrap();
        let mut text = String::new();
        served.read_to_string(&mut text).await.unwrap();
        served.write_all(b" answer").await.unwrap();
        drop(served);
        old.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "question answer");
    });
}

#[test]
fn a_burst_of_datagrams_keeps_its_order_its_sizes_and_its_senders_both_ways() {
    sealed(async {
        // A run of datagrams above the MTU cannot be sent as one.
        crate::sandbox::sh("ip link set lo mtu 1500");
        let (server, clients) = (udp_socket().await, [udp_socket().await, udp_socket().await]);
        let relay = relay(Protocol::Udp, server.local_addr().unwrap(), 9);
        let runs = [(0, 70, 64), (1, 3, 64), (1, 2, 0), (1, 3, 2000), (0, 1, 63), (0, 1, 30_000)];
        let sent = runs.into_iter().flat_map(|(client, count, size)| {
            (0..count).map(move |number| (client, vec![number; size]))
        });
        let sent: Vec<(usize, Vec<u8>)> = sent.collect();
        // The relay runs on this thread, so it finds them all waiting.
        let burst = |socket: &UdpSocket, datagram: &[u8], to: SocketAddr| {
            socket2::SockRef::from(socket).send_to(datagram, &to.into()).unwrap()
        };
        sent.iter()
            .for_each(|(client, datagram)| _ = burst(&clients[*client], datagram, relay.address()));

        let mut sessions = [None; 2];
        for (client, datagram) in &sent {
            let (got, from) = receive(&server).await;
            assert_eq!((&got, from), (datagram, *sessions[*client].get_or_insert(from)));
        }
        assert_ne!(sessions[0], sessions[1]);
        sent.iter().for_each(|(client, datagram)| {
            _ = burst(&server, datagram, sessions[*client].unwrap())
        });
        for (client, datagram) in &sent {
            assert_eq!(receive(&clients[*client]).await, (datagram.clone(), relay.address()));
        }
    });
}

#[test]
fn an_idle_udp_session_expires_and_makes_room_for_the_client_that_was_refused() {
    sealed(async {
        let (server, first, second) = (udp_socket().await, udp_socket().await, udp_socket().await);
        let relay = relay(Protocol::Udp, server.local_addr().unwrap(), 2);
        for (client, text) in [(&first, "one"), (&second, "refused"), (&first, "two")] {
            client.send_to(text.as_bytes(), relay.address()).await.unwrap();
        }
        let (one, two) = (receive(&server).await, receive(&server).await);
        assert_eq!((one.0.as_slice(), two.0.as_slice(), one.1), (&b"one"[..], &b"two"[..], two.1));

        tokio::time::pause();
        tokio::time::sleep(UDP_IDLE * 2).await;
        tokio::time::resume();
        second.send_to(b"admitted", relay.address()).await.unwrap();
        assert_eq!(receive(&server).await.0, b"admitted");
        assert_eq!(relay.limit_reached(), None);
    });
}

#[test]
fn a_relay_that_cannot_open_does_not_wake_the_daemon_to_try_again_at_once() {
    sealed(async {
        let (address, wake) = (ANY_PORT.parse().unwrap(), Wake::default());
        let opened = Relay::open(
            address,
            Protocol::Tcp,
            to(address),
            &Budget::of(0, wake.clone()),
            &Default::default(),
        );
        assert_eq!(opened.err().unwrap().kind(), io::ErrorKind::QuotaExceeded);
        assert!(futures::FutureExt::now_or_never(wake.wait()).is_none());
    });
}

#[test]
fn a_full_udp_port_refuses_a_new_client_and_wakes_the_daemon() {
    // On a slow machine, the first of thousands of sessions would expire before the last is open.
    const SESSIONS: usize = 20;
    sealed(async {
        let (server, old, wake) = (udp_socket().await, udp_socket().await, Wake::default());
        let config = to(server.local_addr().unwrap());
        let mut budget = Budget::for_this_process(wake.clone());
        budget.udp_sessions_per_port = SESSIONS;
        let relay = Relay::open(
            ANY_PORT.parse().unwrap(),
            Protocol::Udp,
            config,
            &budget,
            &Default::default(),
        )
        .unwrap();
        let send_as_client = async |number: usize| {
            let address = Ipv4Addr::new(127, 1, 0, 0).to_bits() + u32::try_from(number).unwrap();
            let client = UdpSocket::bind((Ipv4Addr::from_bits(address), 0)).await.unwrap();
            client.send_to(b"new", relay.address()).await.unwrap();
        };
        old.send_to(b"old", relay.address()).await.unwrap();
        receive(&server).await;
        for number in 1..SESSIONS {
            send_as_client(number).await;
            receive(&server).await;
        }
        assert_eq!(relay.limit_reached(), None);

        send_as_client(SESSIONS).await;
        old.send_to(b"old", relay.address()).await.unwrap();

        assert_eq!(receive(&server).await.0, b"old");
        assert_eq!(relay.limit_reached(), Some(Limit::UdpSessions));
        assert!(futures::FutureExt::now_or_never(wake.wait()).is_some());
    });
}

#[test]
fn a_udp_client_follows_when_its_relay_is_reconfigured() {
    sealed(async {
        let (old, new, client) = (udp_socket().await, udp_socket().await, udp_socket().await);
        let relay = relay(Protocol::Udp, old.local_addr().unwrap(), 8);
        client.send_to(b"before", relay.address()).await.unwrap();
        receive(&old).await;
        relay.reconfigure(to(new.local_addr().unwrap()));
        client.send_to(b"after", relay.address()).await.unwrap();
        let (datagram, session) = receive(&new).await;
        new.send_to(&datagram, session).await.unwrap();
        assert_eq!(receive(&client).await, (b"after".to_vec(), relay.address()));
    });
}

#[test]
fn this_machine_is_judged_as_the_gateway_and_others_by_their_own_address() {
    let (local, neighbour) = ("127.0.0.1".parse().unwrap(), "::ffff:192.0.2.7".parse().unwrap());
    let config = |this_machine, range: &str| RelayConfig {
        upstreams: vec![],
        this_machine,
        others: Sources::only([range.parse().unwrap()]),
        detour: None,
    };
    assert_eq!(
        [local, neighbour].map(|client| config(true, "172.18.0.1/32").admits(client, local)),
        [true, false]
    );
    assert_eq!(
        [local, neighbour].map(|client| config(false, "0.0.0.0/0").admits(client, local)),
        [false, true]
    );
}
