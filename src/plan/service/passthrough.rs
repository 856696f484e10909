//! The mode `passthrough`: each packet is routed to a node unchanged.

use ipnet::IpNet;

use super::frontends::{Candidates, ServicePlanner};
use super::port_health::Trust;
use super::port_state::PortState;
use super::readiness::SYNC_PENDING;
use super::stage::Stage;
use crate::model::{Backend, Front, Policy, ProbeResult, Protocol, Reason, Routing, Sources};

impl ServicePlanner<'_, '_> {
    pub(super) fn pass_through(&mut self, candidates: &Candidates<'_>) -> (Routing, Vec<Backend>) {
        let front = candidates.front;
        self.findings.needs_sync_period |= candidates.has_ready_endpoint;
        if let Some(forwarder) = self.rejected_forwarder(front) {
            if candidates.port.node_port.is_some() {
                return self.through_node_ports(candidates);
            }
            self.add_config_problem(Reason::SourceRangesIncomplete.because(format!(
                "kube-proxy sees every outside client as the forwarder container, {}, and drops it; \
                 allow NodePorts, add {forwarder} to the source ranges, or use the host forwarder",
                forwarder.addr()
            )));
        }

        let mut backends: Vec<Backend> =
            candidates.nodes.iter().map(|node| Backend::Routed { node: *node }).collect();
        // A booting node would send each SYN back, and go on doing that for its source port for two
        // minutes. So it is left out even if no other node can take the traffic.
        let may_be_booting =
            !self.context.nodes.has_kube_proxy() || self.previous_stage(front).suspects_new_nodes();
        let is_checked_already = self.input.service.policy != Policy::Cluster || self.is_observed();
        let trust = if may_be_booting && !is_checked_already {
            Trust::OnlyProven
        } else {
            Trust::UntilProbed
        };
        let mut state = self.keep_working(candidates, &mut backends, trust);
        if !backends.is_empty() && candidates.has_ready_endpoint {
            state = match (self.probe_front(front, backends.len()), state) {
                (Some(PortState::Open), _) => PortState::Open,
                // A NodePort that fails too says more about the cause.
                (None, state) | (_, state @ PortState::Failing(_)) => state,
                // `doctor` has later hops that tell why an address fails.
                (Some(_), state) if self.is_observed() => state,
                (Some(through_address), _) => through_address,
            };
        }
        self.findings.ports.push((front, state));
        (Routing::TO_NODES, backends)
    }

    /// kube-proxy checks a VIP's source ranges again, and sees the forwarder container's address.
    /// Returns that address if the ranges leave it out.
    fn rejected_forwarder(&self, front: Front) -> Option<IpNet> {
        let forwarder = front.family().pick(&self.context.forwarding.masquerades_as)?;
        let is_checked = !self.input.service.source_ranges.is_empty();
        (is_checked && !self.balancer.sources.admit(forwarder)).then(|| forwarder.into())
    }

    /// A NodePort says nothing about the routes, so the address itself is probed too, where that is possible.
    fn probe_front(&mut self, front: Front, nodes: usize) -> Option<PortState> {
        if front.port.protocol != Protocol::Tcp || !self.is_published || !self.admits_probes(front)
        {
            return None;
        }
        let Stage::Routed { is_proven: was_proven } = self.previous_stage(front).stage else {
            // A probe would be dropped, or answered by the NodePort.
            return Some(PortState::Pending(SYNC_PENDING.to_owned()));
        };
        let mut outcome = self.accepts(front.socket(), 1);
        if !was_proven {
            // A probe cannot pick its node here, so at first it goes often enough to meet them all.
            let times = u8::try_from(nodes * 6).unwrap_or(u8::MAX) - 5;
            let on_all_nodes = self.accepts(front.socket(), times);
            outcome = if outcome == Some(ProbeResult::Up) { on_all_nodes } else { outcome };
        }
        if was_proven || outcome == Some(ProbeResult::Up) {
            self.proven.insert(front);
        }
        Some(PortState::of_probe(front.socket(), outcome))
    }

    /// A probe comes from somewhere on the network: the gateway, the forwarder or kindlb's container.
    pub(super) fn admits_probes(&self, front: Front) -> bool {
        let Sources::Only(ranges) = &self.balancer.sources else { return true };
        let mut subnets =
            self.context.network.subnets.iter().filter(|subnet| subnet.family() == front.family());
        subnets.any(|subnet| ranges.list().iter().any(|range| range.contains(&subnet.prefix)))
    }
}
