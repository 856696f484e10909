//! Probes each backend of one port, drops the backends that fail, and gives the port a [`PortState`].
//!
//! This is the first of three steps. [`readiness`](super::readiness) sums up the ports' states for the
//! Service's status, and [`stage`](super::stage) decides which ports take new connections.

use std::net::SocketAddr;

use super::frontends::{Candidates, ServicePlanner};
use super::port_state::{PortState, TcpEvidence};
use crate::model::{Backend, Probe, ProbeResult, Protocol};

/// Whether a new backend may get traffic while none is known to work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    UntilProbed,
    /// A packet that comes too early would do harm.
    OnlyProven,
}

/// One backend, and what its probe says.
struct Probed {
    backend: Backend,
    target: SocketAddr,
    outcome: Option<ProbeResult>,
}

impl ServicePlanner<'_, '_> {
    pub(super) fn accepts(&mut self, target: SocketAddr, times: u8) -> Option<ProbeResult> {
        self.reads.probe(Probe::Accepts(target, times), self.cadence)
    }

    /// Leaves out the backends that fail while another works.
    pub(super) fn keep_working(
        &mut self,
        candidates: &Candidates<'_>,
        backends: &mut Vec<Backend>,
        trust: Trust,
    ) -> PortState {
        if !candidates.has_ready_endpoint {
            return PortState::NoEndpoint;
        }
        if backends.is_empty() {
            let policy = self.input.service.policy;
            return PortState::Failing(self.context.nodes.why_none(policy, &candidates.endpoints));
        }
        if candidates.front.port.protocol != Protocol::Tcp {
            self.follow_tcp(backends);
            return PortState::Unchecked;
        }
        let mut probed = Vec::new();
        for &backend in backends.iter() {
            let Some(target) = backend.probed_at(candidates.port.node_port) else {
                return PortState::Unchecked;
            };
            probed.push(Probed { backend, target, outcome: self.accepts(target, 1) });
        }

        if probed.iter().any(|probe| probe.outcome == Some(ProbeResult::Up)) {
            *backends = self.healthy_backends(&probed, candidates.current);
            return PortState::Open;
        }
        // Where all have failed, the cause is the pods, and no node is better than another.
        let unanswered = probed.iter().find(|probe| probe.outcome.is_none());
        if trust == Trust::OnlyProven || (unanswered.is_some() && candidates.keeps_any_of(backends))
        {
            backends.retain(|backend| candidates.current.contains(backend));
        }
        let reported = unanswered.unwrap_or(&probed[0]);
        PortState::of_probe(reported.target, reported.outcome)
    }

    /// Returns the backends that accept connections, or that serve already and have not failed.
    fn healthy_backends(&mut self, probed: &[Probed], current: &[Backend]) -> Vec<Backend> {
        let mut kept = Vec::new();
        for &Probed { backend, target, outcome } in probed {
            let node = backend.next_hop();
            match outcome {
                Some(ProbeResult::Up) => {
                    self.tcp.answering.insert(node);
                    kept.push(backend);
                }
                None => kept.extend(Some(backend).filter(|_| current.contains(&backend))),
                Some(ProbeResult::Down) => drop(self.tcp.silent.insert(node)),
                Some(ProbeResult::Refused) => {}
            }
            if let Some(observed) = PortState::of_probe(target, outcome).why_closed() {
                self.findings.straggler.get_or_insert_with(|| observed.to_owned());
                if outcome.is_some() {
                    self.balancer.left_out.entry(node).or_insert_with(|| observed.to_owned());
                }
            }
        }
        kept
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

impl Candidates<'_> {
    /// Tells whether one of `backends` serves already, and so can take the traffic of a new one.
    fn keeps_any_of(&self, backends: &[Backend]) -> bool {
        backends.iter().any(|backend| self.current.contains(backend))
    }
}
