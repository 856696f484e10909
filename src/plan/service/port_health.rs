//! Finds the nodes on which a port answers. The modes `nodeport` and `passthrough` both start from these.
//!
//! A passthrough port without a NodePort is probed only through its address, so its nodes go by their
//! health checks alone.

use std::net::{IpAddr, SocketAddr};

use super::annotations::MODE;
use super::frontends::{ServicePlanner, TcpEvidence};
use super::port::{PortPlan, PortState, Warmup};
use crate::model::{Backend, Policy, Probe, ProbeResult, Reason};
use crate::plan::pod_health;

/// Whether a new backend may get traffic while none is known to work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    UntilProbed,
    /// A packet that comes too early would do harm.
    OnlyProven,
}

impl ServicePlanner<'_, '_> {
    pub(super) fn accepts(&mut self, target: SocketAddr) -> Option<ProbeResult> {
        self.proxy.reads.probe(Probe::Accepts(target), self.cadence)
    }

    /// Translates each connection to a node's address and NodePort.
    pub(super) fn through_node_ports(&mut self, port: &mut PortPlan<'_>) {
        let nodes = self.choose_nodes(port);
        port.backends.extend(port.node_ports(nodes));
        port.backends.sort();

        let is_unprobed = !port.is_tcp() && !self.names.is_used();
        self.findings.needs_sync_period |= port.has_ready_endpoint() && is_unprobed;
        self.keep_working(port, Trust::UntilProbed);
    }

    pub(super) fn choose_nodes(&mut self, port: &mut PortPlan<'_>) -> Vec<IpAddr> {
        let is_beyond_kube_proxy = self.service.selector.is_empty()
            && !self.names.is_used()
            && match port.policy {
                Policy::Cluster => port.endpoints.is_empty(),
                Policy::Local { .. } => port.endpoints.iter().all(|own| own.node.is_none()),
            };
        let nodes = if is_beyond_kube_proxy {
            self.nodes_that_answer(port)
        } else {
            self.context.nodes.choose(port, &mut self.proxy.reads)
        };
        if is_beyond_kube_proxy && !nodes.is_empty() {
            port.state = PortState::Unchecked;
        }
        port.warmup = self.warmup(port);
        nodes
    }

    /// Without a selector the endpoints may be a placeholder, so the NodePort itself decides.
    fn nodes_that_answer(&mut self, port: &PortPlan<'_>) -> Vec<IpAddr> {
        let Some(node_port) = port.spec.node_port else { return Vec::new() };
        if !port.is_tcp() {
            return self.tcp.without_endpoints.iter().copied().collect();
        }
        let mut nodes = self.context.nodes.without_endpoints(port, &mut self.proxy.reads);
        nodes.retain(|node| {
            let outcome = self.accepts(SocketAddr::new(*node, node_port));
            self.findings.endpoints_pending |= outcome.is_none();
            port.is_up(outcome, *node)
        });
        self.tcp.without_endpoints.extend(&nodes);
        nodes
    }

    fn warmup(&self, port: &PortPlan<'_>) -> Option<Warmup> {
        if !port.is_tcp() || self.findings.endpoints_pending {
            return None;
        }
        if !port.has_ready_endpoint() {
            return port.endpoints.is_empty().then_some(Warmup::NoEndpoint);
        }
        let previous = self.previous.filter(|previous| previous.plan.object.is_some());
        let mut earlier = previous.into_iter().flat_map(|previous| &previous.balancer.frontends);
        let is_added = self.is_published
            && port.earlier.is_none()
            && earlier.any(|(front, _)| front.address == port.front.address);
        let node_ports = port.node_ports(self.context.nodes.hosting(port));
        Some(Warmup::Ready { node_ports, is_added })
    }

    /// Leaves out the backends that fail while another works, and gives the port its state.
    pub(super) fn keep_working(&mut self, port: &mut PortPlan<'_>, trust: Trust) {
        if !port.has_ready_endpoint() {
            return;
        }
        if port.backends.is_empty() {
            port.state = PortState::Failing(self.context.nodes.why_none(port));
            return;
        }
        if !port.is_tcp() {
            return self.follow_tcp(&mut port.backends);
        }
        let mut probed = Vec::new();
        for (position, backend) in port.backends.iter().enumerate() {
            let Some(target) = backend.probed_at(port.spec.node_port) else { return };
            // Under the policy Local, each node leads to pods of its own.
            let cadence = match (port.policy, self.names.is_used()) {
                (Policy::Cluster, false) => self.cadence.in_turn(position, port.backends.len()),
                _ => self.cadence,
            };
            probed.push((target, self.proxy.reads.probe(Probe::Accepts(target), cadence)));
        }

        if probed.iter().any(|(_, outcome)| *outcome == Some(ProbeResult::Up)) {
            port.state = PortState::Open;
            let mut targets = probed.iter().map(|(target, _)| Probe::Accepts(*target));
            if targets.any(|probe| self.proxy.reads.is_lossy(probe)) {
                self.findings.partial_failures.push(Reason::NoAnswer.because(format!(
                    "some connections to port {} get no answer behind its NodePort, as when one pod \
                     is down; {MODE}: pod would name that pod and leave it out",
                    port.front.port
                )));
            }
            for (backend, (target, outcome)) in
                std::mem::take(&mut port.backends).into_iter().zip(probed)
            {
                self.note_probe(target, outcome);
                match outcome {
                    Some(ProbeResult::Up) => port.backends.push(backend),
                    None if port.serving.contains(&backend) => port.backends.push(backend),
                    _ => {}
                }
            }
            return;
        }
        // Where all have failed, the cause is the pods, and no node is better than another.
        let unanswered = probed.iter().find(|(_, outcome)| outcome.is_none());
        let serves = |backend: &Backend| port.serving.contains(backend);
        if trust == Trust::OnlyProven || (unanswered.is_some() && port.backends.iter().any(serves))
        {
            port.backends.retain(serves);
        }
        let (target, outcome) = *unanswered.unwrap_or(&probed[0]);
        port.state = PortState::of_probe(target, outcome);
        self.findings.advice = outcome.filter(|_| !self.names.is_used()).map(pod_health::advice);
    }

    /// Notes what a probe says of one backend of a port that is open.
    fn note_probe(&mut self, target: SocketAddr, outcome: Option<ProbeResult>) {
        let node = target.ip();
        match outcome {
            Some(ProbeResult::Up) => drop(self.tcp.answering.insert(node)),
            Some(ProbeResult::Down) => drop(self.tcp.silent.insert(node)),
            Some(ProbeResult::Refused | ProbeResult::Lossy) | None => {}
        }
        if let Some(observed) = PortState::of_probe(target, outcome).why_closed() {
            self.findings.straggler.get_or_insert_with(|| observed.to_owned());
            if outcome.is_some() {
                self.balancer.left_out.entry(node).or_insert_with(|| observed.to_owned());
            }
        }
    }

    /// UDP and SCTP cannot be probed, so they leave the nodes on which no TCP port answers at all.
    fn follow_tcp(&self, backends: &mut Vec<Backend>) {
        let TcpEvidence { answering, silent, .. } = &self.tcp;
        let works = |backend: &Backend| {
            answering.contains(&backend.next_hop()) || !silent.contains(&backend.next_hop())
        };
        if backends.iter().any(works) {
            backends.retain(works);
        }
    }
}
