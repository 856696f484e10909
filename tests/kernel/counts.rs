//! What the kernel counts for a frontend and for each of its backends.

use kindlb::forward::{Counts, Segment, host};
use kindlb::model::{BackendTraffic, Family, Front, Port, Traffic};
use kindlb::task::Wake;

use crate::bridge::*;
use crate::pod_network::*;
use crate::sandbox::sealed;

#[test]
fn each_backend_has_its_new_and_its_open_connections_in_every_mode() {
    sealed(async {
        let bridge = bridge_with_pods();
        let_nodes_take_the_address(&bridge);
        let mut forwarder = forwarder(&Wake::default()).await;
        let meter = forwarder.kernel().meter();
        let front = Front { address: address(Family::V4, VIP), port: Port::tcp(80) };
        let traffic = async |segments: &[Segment]| {
            let counters = meter.counters().await.unwrap().into();
            Counts { counters, open: host::open_flows().await.unwrap().into() }.of(
                &front,
                &segments[0].frontends[&front],
                &site().marks(),
            )
        };
        let pods = web_on_pods(&[(NODES[0], 0), (NODES[1], 1)]);
        for segments in [web(&NODES, |_| {}), web(&NODES, passthrough), pods] {
            let mut closed = segments.clone();
            closed[0].frontends.edit(|_, frontend| frontend.target.retain(|_| false));
            forwarder.apply(closed).await.unwrap();
            connect(Family::V4, 80).unwrap_err();

            forwarder.apply(segments.clone()).await.unwrap();
            let streams: Vec<_> = (0..20).map(|_| connect(Family::V4, 80).unwrap()).collect();
            let while_open = traffic(&segments).await;
            let on_first =
                streams.into_iter().map(finish).filter(|answer| answer.0 == NODES[0]).count()
                    as u64;
            let backends = [on_first, 20 - on_first]
                .map(|count| BackendTraffic { connections: count, open: count });
            let expected = Traffic {
                admitted: 21,
                served: 20,
                refused: 1,
                denied: 0,
                open: 20,
                backends: backends.into(),
            };
            assert_eq!(while_open, expected);
            assert_eq!(traffic(&segments).await.open, 0);
            forwarder.apply(Vec::new()).await.unwrap();
        }
    });
}
