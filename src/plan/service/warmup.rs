//! The moment between a port's first endpoint turning ready and kube-proxy serving it.
//!
//! A script that has waited for its pods connects just then, and the node would refuse it. So the
//! SYN is held back, and gets through when the client sends it again.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::PlannedService;
use super::frontends::{Candidates, ServicePlanner};
use crate::model::{Backend, Front, Protocol, Target};

/// A pod that is ready and does not listen looks the same as a slow kube-proxy, and must get its refusal.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warmup {
    /// It has no endpoint, and refuses connections.
    Cold,
    /// An endpoint is ready. `node_ports` are those of the nodes that it is on.
    Warming { until: Instant, node_ports: Vec<Backend> },
}

/// A front that is missing is served as usual.
pub type Warmups = BTreeMap<Front, Warmup>;

impl ServicePlanner<'_, '_> {
    pub(super) fn previous_warmup(&self, front: Front) -> Option<&Warmup> {
        self.input.previous?.plan.warmups.get(&front)
    }

    /// A new Service's first status waits for its ports, but an address that is out cannot wait for a new one.
    fn is_added_port(&self, front: Front) -> bool {
        let was_read = |previous: &PlannedService<'_>| previous.plan.uid.is_some();
        let Some(previous) = self.input.previous.filter(was_read) else { return false };
        self.is_published
            && !self.current.contains_key(&(front.port, front.family()))
            && previous.balancer.frontends.iter().any(|(it, _)| it.address == front.address)
    }

    pub(super) fn note_warmup(&mut self, candidates: &Candidates<'_>) {
        let Candidates { front, port, endpoints, .. } = candidates;
        // A datagram cannot wait. The slices of a new Service may well have endpoints when they come.
        if front.port.protocol != Protocol::Tcp || self.findings.endpoints_pending {
            return;
        }
        if !candidates.has_ready_endpoint {
            self.plan.warmups.extend(endpoints.is_empty().then_some((*front, Warmup::Cold)));
            return;
        }
        let until = match self.previous_warmup(*front) {
            Some(Warmup::Cold) => self.context.now + LONGEST_HOLD,
            Some(Warmup::Warming { until, .. }) => *until,
            None if self.is_added_port(*front) => self.context.now + LONGEST_HOLD,
            None => return,
        };
        let nodes = self.context.nodes.hosting(endpoints, front.family());
        let node_port = |node| Some(Backend::Dnat(SocketAddr::new(node, port.node_port?)));
        let node_ports = nodes.into_iter().filter_map(node_port).collect();
        self.plan.warmups.insert(*front, Warmup::Warming { until, node_ports });
    }

    /// Holds back the fronts that are warming, and ends the warm-up of those that answer.
    pub(super) fn hold_while_warming(&mut self) {
        for (front, frontend) in &mut self.balancer.frontends {
            let Some(Warmup::Warming { until, node_ports }) = self.plan.warmups.get(front) else {
                continue;
            };
            let is_served = if frontend.routing.to_nodes {
                // Passthrough has a hold of its own, from the time when it has a node.
                !frontend.backends().is_empty()
            } else {
                !self.balancer.closed.contains_key(front)
            };
            if is_served || self.context.now >= *until {
                self.plan.warmups.remove(front);
                continue;
            }
            // Under the policy Local no node is chosen before kube-proxy's health check passes.
            if frontend.backends().is_empty() {
                frontend.target = Target::to(node_ports.iter().copied());
            }
            frontend.target.hold();
            self.plan.readiness.expire_by(*until);
        }
    }
}
