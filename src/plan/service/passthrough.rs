//! The mode `passthrough`: each packet is routed to a node unchanged.

use ipnet::IpNet;

use super::frontends::ServicePlanner;
use super::port::{PortPlan, PortState};
use super::port_health::Trust;
use super::readiness::SYNC_PENDING;
use super::stage::Stage;
use crate::model::{Backend, Front, Policy, Probe, ProbeResult, Reason, Routing};
use crate::plan::{paths, pod_health};

/// A probe gets its node at random. With so many connections for each further node, a given node gets
/// none of them once in 65,000 times at most.
const CONNECTIONS_PER_NODE: usize = 16;

impl ServicePlanner<'_, '_> {
    pub(super) fn pass_through(&mut self, port: &mut PortPlan<'_>) {
        match self.rejected_forwarder(port.front) {
            Some(_) if port.spec.node_port.is_some() => self.through_node_ports(port),
            Some(forwarder) => {
                self.add_config_problem(Reason::SourceRangesIncomplete.because(format!(
                    "kube-proxy sees every outside client as the forwarder container, {}, and drops it; \
                     allow NodePorts, add {forwarder} to the source ranges, or use the host forwarder",
                    forwarder.addr()
                )));
                self.route_to_nodes(port);
            }
            None => self.route_to_nodes(port),
        }
        self.findings.needs_sync_period |= port.has_ready_endpoint();
    }

    fn route_to_nodes(&mut self, port: &mut PortPlan<'_>) {
        let nodes = self.choose_nodes(port);
        port.routing = Routing::TO_NODES;
        port.backends = nodes.into_iter().map(|node| Backend::Routed { node }).collect();
        // A booting node would send each SYN back, and go on doing that for its source port for two
        // minutes. So it is left out even if no other node can take the traffic.
        let may_be_booting = !self.context.nodes.has_kube_proxy()
            || self.previous_stage(port.front).suspects_new_nodes();
        let needs_proof = may_be_booting && port.policy == Policy::Cluster && !self.is_observed();
        self.keep_working(port, if needs_proof { Trust::OnlyProven } else { Trust::UntilProbed });

        // A NodePort says nothing about the routes, so the address itself is probed too.
        let is_serving = !port.backends.is_empty() && port.has_ready_endpoint();
        if is_serving && self.is_published && self.can_probe(port) {
            let through_address = self.probe_front(port);
            // A NodePort that fails too says more about the cause, and so do `doctor`'s later hops.
            let knows_more = matches!(port.state, PortState::Failing(_)) || self.is_observed();
            if port.state == PortState::Open && matches!(through_address, PortState::Failing(_)) {
                self.findings.advice = Some(paths::BLOCKED_HERE);
            }
            if through_address == PortState::Open || !knows_more {
                port.state = through_address;
            }
        }
    }

    /// kube-proxy checks a VIP's source ranges again, and sees the forwarder container's address.
    /// Returns that address if the ranges leave it out.
    fn rejected_forwarder(&self, front: Front) -> Option<IpNet> {
        let forwarder = front.family().pick(&self.context.forwarding.masquerades_as)?;
        let is_checked = !self.service.source_ranges.is_empty();
        (is_checked && !self.balancer.sources.admit(forwarder)).then(|| forwarder.into())
    }

    fn probe_front(&mut self, port: &mut PortPlan<'_>) -> PortState {
        let Stage::Routed { is_proven: was_proven } = self.previous_stage(port.front).stage else {
            // A probe would be dropped, or answered by the NodePort.
            return PortState::Pending(SYNC_PENDING.to_owned());
        };
        let target = port.front.socket();
        let outcome = self.accepts(target);
        port.is_proven = was_proven;
        if !was_proven && outcome == Some(ProbeResult::Up) {
            return self.probe_all_nodes(port);
        }
        PortState::of_probe(target, outcome)
    }

    /// Finds out whether every node knows an address that one node has answered for.
    fn probe_all_nodes(&mut self, port: &mut PortPlan<'_>) -> PortState {
        // Not the count of backends, because the probe would start again whenever that changes.
        let times = CONNECTIONS_PER_NODE * self.context.nodes.candidates().skip(1).count();
        let target = port.front.socket();
        let outcome = match port.backends.len() {
            1 => Some(ProbeResult::Up),
            _ => self.proxy.reads.probe(Probe::AcceptsInARow(target, times), self.cadence),
        };
        let Some(outcome) = outcome else {
            return PortState::Pending(format!("{target} has not answered through every node yet"));
        };
        port.is_proven = outcome == ProbeResult::Up;
        if !port.is_proven {
            let observed = format!(
                "some connections to port {} fail, as when kube-proxy is late on one node or one pod is down",
                port.front.port
            );
            self.findings.straggler.get_or_insert_with(|| observed.clone());
            self.findings.partial_failures.push(Reason::NoAnswer.because(observed));
        }
        PortState::Open
    }

    /// Tells whether the port can be probed through its address.
    pub(super) fn can_probe(&self, port: &PortPlan<'_>) -> bool {
        port.is_tcp() && paths::admit_probes(&port.sources, self.context)
    }

    /// Returns the backends that are known to work while kube-proxy learns the address.
    pub(super) fn stand_ins(&mut self, port: &PortPlan<'_>) -> Vec<Backend> {
        let earlier = port.earlier_backends();
        // A Service that comes from pod mode may have no NodePorts, and its pods work already.
        if earlier.iter().any(|backend| matches!(backend, Backend::Pod { .. })) {
            return pod_health::backends_in_use(&self.pods(port));
        }
        let mut node_ports = port.node_ports(port.backends.iter().map(|own| own.next_hop()));
        if port.is_tcp() {
            node_ports.retain(|backend| match self.accepts(backend.shown_as(&port.front)) {
                Some(outcome) => outcome == ProbeResult::Up,
                None => earlier.contains(backend),
            });
        }
        node_ports
    }
}
