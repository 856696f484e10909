//! Loopback aliases, as a client of a tunnel meets them.

use std::collections::BTreeSet;
use std::net::{IpAddr, UdpSocket};
use std::sync::mpsc::{TryRecvError, channel};
use std::thread;

use kindlb::access::alias::Aliases;

use crate::sandbox::{sealed, sh, wait_for};

/// Any other leads nowhere, and a socket that finds it before the local one is there may keep it.
#[test]
fn an_alias_has_no_route_but_the_local_one() {
    sealed(async {
        let wanted = BTreeSet::from(["10.9.9.9", "fc00::c8"].map(|text| text.parse().unwrap()));
        let mut aliases = Aliases::open().await.unwrap();
        assert!(aliases.apply(&wanted, &[]).await.is_empty());

        assert_eq!(sh("ip -4 route show table main; ip -6 route show fc00::c8"), "");
    });
}

/// A connected socket keeps the route that it found while the alias was away, until it is told.
#[test]
fn a_udp_sender_that_never_pauses_finds_an_ipv6_alias_that_comes_back() {
    sealed(async {
        sh("ip link add out up type veth peer name far; ip link set far up
            ip address add fd00::2/64 dev out nodad; ip -6 route add default dev out");
        let alias: IpAddr = "fc00::c8".parse().unwrap();
        let (wanted, mut aliases) = (BTreeSet::from([alias]), Aliases::open().await.unwrap());
        assert!(aliases.apply(&wanted, &[]).await.is_empty());
        let server = UdpSocket::bind((alias, 53)).unwrap();
        server.set_nonblocking(true).unwrap();

        for round in 0..40u8 {
            let client = UdpSocket::bind("[::]:0").unwrap();
            client.connect((alias, 53)).unwrap();
            aliases.remove_all_but(&BTreeSet::new()).await.unwrap();
            // The kernel may miss a socket that is in the middle of looking up its route.
            client.send(b"early").ok();
            let (goes_on, has_ended) = channel::<()>();
            let sender = thread::spawn(move || {
                while has_ended.try_recv() == Err(TryRecvError::Empty) {
                    client.send(b"early").ok();
                }
                client
            });
            assert!(aliases.apply(&wanted, &[]).await.is_empty());
            drop(goes_on);
            let client = sender.join().unwrap();

            wait_for("a datagram on the alias", || {
                client.send(&[round]).ok();
                let mut datagram = [0; 8];
                let mut next =
                    || server.recv(&mut datagram).ok().map(|size| datagram[..size] == [round]);
                std::iter::from_fn(&mut next).any(|is_ours| is_ours)
            });
        }
    });
}
