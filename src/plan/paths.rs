//! Whether clients get through to fronts whose backends are known to answer.

use std::collections::BTreeMap;

use super::context::ClusterContext;
use super::reads::Reads;
use crate::model::text::join_first;
use crate::model::{Cadence, Front, Health, Probe, ProbeResult, Reason, Sources, State, Vantage};

/// What blocks a path seldom cares for the port, so a few fronts stand for all of an address's.
const FRONTS_PER_ADDRESS: usize = 2;

/// The advice for a front that does not answer although what lies behind it does.
pub const BLOCKED_HERE: &str =
    "its backends answer, so look for a firewall or a VPN on this machine";

/// Each front comes with the team of its probes.
pub fn observe(
    fronts: impl IntoIterator<Item = (Front, u64)>,
    context: &ClusterContext<'_>,
    reads: &mut Reads<'_>,
) -> Health {
    let mut counts = BTreeMap::new();
    let fronts = Vec::from_iter(fronts.into_iter().filter(|(front, _)| {
        *counts.entry(front.address).and_modify(|count| *count += 1).or_insert(1)
            <= FRONTS_PER_ADDRESS
    }));
    let forwarding = context.forwarding;
    let (mut here, mut from_nodes, mut is_observed) = (Vec::new(), Vec::new(), true);
    for &(front, team) in &fronts {
        let mut failure_from = |vantage: Vantage| {
            let outcome =
                reads.probe(Probe::Path(vantage, front.socket()), Cadence::paced(0, team));
            is_observed &= outcome.is_some();
            let failure = outcome.filter(|outcome| *outcome != ProbeResult::Up)?;
            Some(format!("{} {}", front.socket(), failure.words()))
        };
        here.extend(forwarding.probes_from_machine.and_then(&mut failure_from));
        let node = context.nodes.one_that_answers(front.family());
        if let Some(node) = node.filter(|_| forwarding.probes_from_nodes) {
            from_nodes.extend(failure_from(Vantage::Node(node)).map(|observed| (node, observed)));
        }
    }

    let is_blocked = !here.is_empty() && here.len() == fronts.len();
    if !is_observed && !is_blocked {
        return Health::UNOBSERVED;
    }
    if !here.is_empty() {
        let state = if is_blocked { State::Failing } else { State::Degraded };
        let message = format!("from this machine {}; {BLOCKED_HERE}", join_first(2, here, ", "));
        return Health { state, problems: vec![Reason::NoAnswer.because(message)] };
    }
    Health::answering(from_nodes.first().map(|(node, observed)| {
        Reason::NoAnswerOnNetwork.because(format!(
            "from the node {node}, and so for pods, {observed}; \
             let this machine's firewall admit and forward what comes from {}",
            context.network.bridge
        ))
    }))
}

/// A probe comes from somewhere on the network: the gateway, a node, the forwarder or kindlb's container.
pub fn admit_probes(sources: &Sources, context: &ClusterContext<'_>) -> bool {
    let Sources::Only(ranges) = sources else { return true };
    let is_admitted = |prefix| ranges.list().iter().any(|range| range.contains(prefix));
    context.network.subnets.iter().any(|subnet| is_admitted(&subnet.prefix))
}
