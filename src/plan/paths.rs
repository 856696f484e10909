//! Whether clients get through to fronts whose backends are known to answer.

use super::context::ClusterContext;
use super::reads::Reads;
use crate::model::{Cadence, Front, Health, Probe, ProbeResult, Reason, Sources, Vantage};

/// What blocks a path seldom cares for the port, so a few fronts stand for all of an owner's.
const MOST_FRONTS: usize = 4;

/// The advice for a front that does not answer although what lies behind it does.
pub const BLOCKED_HERE: &str =
    "its backends answer, so look for a firewall or a VPN on this machine";

pub fn observe(
    fronts: impl IntoIterator<Item = Front>,
    context: &ClusterContext<'_>,
    reads: &mut Reads<'_>,
) -> Health {
    let parts = fronts.into_iter().take(MOST_FRONTS).map(|front| of_front(front, context, reads));
    Health::of_parts(parts).unwrap_or(Health::READY)
}

/// A probe comes from somewhere on the network: the gateway, a node, the forwarder or kindlb's container.
pub fn admit_probes(sources: &Sources, context: &ClusterContext<'_>) -> bool {
    let Sources::Only(ranges) = sources else { return true };
    let is_admitted = |prefix| ranges.list().iter().any(|range| range.contains(prefix));
    context.network.subnets.iter().any(|subnet| is_admitted(&subnet.prefix))
}

fn of_front(front: Front, context: &ClusterContext<'_>, reads: &mut Reads<'_>) -> Health {
    let (target, forwarding) = (front.socket(), context.forwarding);
    let mut failure_from = |vantage: Vantage| {
        let outcome = reads.probe(Probe::Path(vantage, target), Cadence::paced(0));
        outcome.filter(|outcome| *outcome != ProbeResult::Up).map(ProbeResult::words)
    };
    let here = forwarding.probes_from_machine.then(|| failure_from(Vantage::Machine)).flatten();
    let node = context.nodes.one_that_answers(front.family());
    let there = node
        .filter(|_| forwarding.probes_from_nodes)
        .and_then(|node| Some((node, failure_from(Vantage::Node(node))?)));
    match (here, there) {
        (Some(observed), _) => Health::failing(
            Reason::NoAnswer
                .because(format!("from this machine {target} {observed}; {BLOCKED_HERE}")),
        ),
        (None, Some((node, observed))) => {
            Health::answering([Reason::NoAnswerOnNetwork.because(format!(
                "from the node {node}, and so for pods, {target} {observed}; \
             let this machine's firewall admit and forward what comes from {}",
                context.network.bridge
            ))])
        }
        (None, None) => Health::READY,
    }
}
