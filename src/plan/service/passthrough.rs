//! Keeps a passthrough address from the nodes until kube-proxy knows it.
//!
//! A packet that comes earlier leaves a conntrack entry on the node, which we cannot delete, and
//! which all later packets from that port follow.

use std::net::SocketAddr;

use super::Planner;
use crate::forward::{Delivery, Front, Frontend};
use crate::net::{Protocol, Sources};
use crate::plan::Phase;

const NOBODY: Sources = Sources::Only(Vec::new());

impl Planner<'_, '_> {
    /// Whether no packet for this front has been passed through so far.
    pub(super) fn has_yet_to_open(&self, front: Front) -> bool {
        let mut before = self.subject.previous.iter().flat_map(|plan| &plan.frontends);
        self.around.forwarding.phase != Phase::Observed
            && !before.any(|(old, frontend)| *old == front && is_open(frontend))
    }

    pub(super) fn hold_back_passthrough(&mut self) {
        let (mut frontends, now) = (std::mem::take(&mut self.plan.frontends), self.around.now);
        for (front, frontend) in &mut frontends {
            if !is_open(frontend) || !self.has_yet_to_open(*front) {
                continue;
            }
            let readiness = &mut self.plan.readiness;
            let is_known = self.is_published
                && if front.port.protocol == Protocol::Tcp {
                    readiness.kube_proxy_has_had_time(now)
                } else {
                    readiness.kube_proxy_has_caught_up(now)
                };
            if is_known {
                // The next pass starts its probe.
                readiness.expires = Some(now);
            } else {
                self.hold_back(*front, frontend);
            }
        }
        let passed = frontends.iter().filter(|(front, frontend)| {
            is_open(frontend)
                || (frontend.delivery == Delivery::Passthrough && self.has_passed_through(*front))
        });
        self.plan.passed_through = passed.map(|(front, _)| *front).collect();
        self.plan.frontends = frontends;
    }

    pub(super) fn has_passed_through(&self, front: Front) -> bool {
        self.subject.previous.is_some_and(|plan| plan.passed_through.contains(&front))
    }

    /// The NodePort stands in if it can. Else a SYN is dropped for its client to send again, and a
    /// datagram is refused.
    fn hold_back(&mut self, front: Front, frontend: &mut Frontend) {
        let is_tcp = front.port.protocol == Protocol::Tcp;
        let port = self.subject.service.ports.iter().find(|port| port.port == front.port);
        // The routes of open connections would go with the last passthrough front.
        let node_port =
            port.and_then(|port| port.node_port).filter(|_| !self.has_passed_through(front));
        let mut stand_ins: Vec<SocketAddr> = frontend
            .backends
            .iter()
            .filter_map(|node| Some((node.ip(), node_port?).into()))
            .collect();
        if let Some(node_port) = node_port.filter(|_| is_tcp) {
            self.keep_accepting(&mut stand_ins, node_port, self.current_backends(front));
        }
        if !stand_ins.is_empty() {
            (frontend.delivery, frontend.backends) = (Delivery::Dnat, stand_ins);
        } else if is_tcp {
            frontend.sources = NOBODY;
        } else {
            frontend.backends.clear();
        }
    }
}

fn is_open(frontend: &Frontend) -> bool {
    frontend.delivery == Delivery::Passthrough
        && !frontend.backends.is_empty()
        && frontend.sources != NOBODY
}
