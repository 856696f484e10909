//! What a server and the counters see of kindlb's probes.

use std::net::{SocketAddr, TcpListener, TcpStream};

use kindlb::model::{Family, ProbeResult};
use kindlb::probe::{Check, Prober};
use kindlb::task::Wake;

use crate::bridge::*;
use crate::sandbox::sealed;

#[test]
fn a_probe_finds_a_listener_that_never_sees_it() {
    sealed(async {
        const PROBES: usize = 20;
        let bridge = Bridge::new();
        for family in Family::BOTH {
            let target = SocketAddr::new(address(family, NODES[0]), 81);
            assert_eq!(
                Prober::Local.check(Check::Connect, target).await,
                Some(ProbeResult::Refused)
            );
            let listener = bridge.nodes[0].run(|| TcpListener::bind(target).unwrap());
            for _ in 0..PROBES {
                assert_eq!(
                    Prober::Local.check(Check::Connect, target).await,
                    Some(ProbeResult::Up)
                );
            }
            let client = TcpStream::connect(target).unwrap().local_addr().unwrap();
            let seen = std::iter::repeat_with(|| listener.accept().unwrap().1)
                .position(|from| from == client);
            // A process that is kept waiting for 200 ms lets the kernel finish that handshake.
            assert!(seen < Some(PROBES / 2), "{seen:?}");
        }
    });
}

#[test]
fn a_probe_of_the_address_is_not_counted() {
    sealed(async {
        let _bridge = Bridge::new();
        let mut forwarder = forwarder(&Wake::default()).await;
        forwarder.apply(web(&NODES, |_| {})).await.unwrap();
        for family in Family::BOTH {
            let front = SocketAddr::new(address(family, VIP), 80);
            assert_eq!(Prober::Local.check(Check::Connect, front).await, Some(ProbeResult::Up));
            ask_tcp(family);
        }
        // Each real connection counts as admitted, as served, and for its backend.
        assert_eq!(
            forwarder.kernel().meter().counters().await.unwrap().into_values().sum::<u64>(),
            6
        );
    });
}
