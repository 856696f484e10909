//! Asks whether the nodes answer, and keeps traffic from those that are not ready for it.

use std::net::SocketAddr;

use super::Planner;
use crate::forward::{Delivery, Front, Frontend};
use crate::net::{Protocol, Sources};
use crate::plan::readiness::SYNC_PENDING;
use crate::plan::{Outcome, Policy, Probe, Reason, ServicePort};

impl Planner<'_, '_> {
    /// Asks whether a frontend that has ready endpoints answers.
    pub(super) fn check(&mut self, front: Front, frontend: &Frontend) {
        let is_tcp = front.port.protocol == Protocol::Tcp;
        self.findings.needs_sync_period |=
            !self.names.is_used() && (!is_tcp || self.plan.delivery == Delivery::Passthrough);
        let mut silent = frontend
            .backends
            .is_empty()
            .then(|| format!("no node is healthy for port {} yet", front.port));
        let probes = match frontend.delivery {
            Delivery::Dnat if is_tcp => {
                frontend.backends.iter().map(|backend| (*backend, 1)).collect()
            }
            Delivery::Passthrough
                if is_tcp && self.is_published && self.admits_probes(frontend) =>
            {
                if self.has_yet_to_open(front) {
                    // A probe would be dropped, or answered by the NodePort.
                    silent.get_or_insert_with(|| SYNC_PENDING.to_owned());
                    Vec::new()
                } else {
                    // A probe cannot pick its node here, so it goes often enough to meet them all.
                    let times = u8::try_from(frontend.backends.len() * 6).unwrap_or(u8::MAX);
                    vec![(front.socket(), times.saturating_sub(5))]
                }
            }
            _ => Vec::new(),
        };
        for (target, times) in probes.into_iter().filter(|(_, times)| *times > 0) {
            if self.inquiry.probe(Probe::Accepts(target, times)) != Some(Outcome::Up) {
                silent.get_or_insert_with(|| {
                    format!("{target} has not accepted a connection for port {}; if that lasts, check its targetPort", front.port)
                });
            }
        }
        self.findings.silent = self.findings.silent.take().or(silent);
    }

    /// kube-proxy calls itself healthy before its first sync, so a node that has just come back
    /// gets no traffic until its NodePort accepts, as long as others can take it.
    ///
    /// Passthrough waits even if there are no others. A booting node would send each SYN back,
    /// and go on doing that for its source port for two minutes.
    pub(super) fn hold_back_newcomers(
        &mut self,
        front: Front,
        port: &ServicePort,
        frontend: &mut Frontend,
        current: &[SocketAddr],
    ) {
        let is_probed = port.port.protocol == Protocol::Tcp
            && self.subject.service.policy == Policy::Cluster
            && !self.names.is_used();
        let Some(node_port) = port.node_port.filter(|_| is_probed) else { return };
        let others_serve = frontend.backends.iter().any(|backend| current.contains(backend));
        if others_serve
            || (frontend.delivery == Delivery::Passthrough && self.may_be_booting(front))
        {
            self.keep_accepting(&mut frontend.backends, node_port, current);
        }
    }

    /// A port that is new, or that has lacked endpoints, waits for kube-proxy's sync period instead.
    fn may_be_booting(&self, front: Front) -> bool {
        let obstacle = self.subject.previous.and_then(|plan| plan.readiness.obstacle.as_ref());
        let had_endpoints = obstacle.is_none_or(|obstacle| obstacle.reason != Reason::NoEndpoints);
        !self.around.nodes.has_kube_proxy() || (self.has_passed_through(front) && had_endpoints)
    }

    /// Keeps the backends that serve already, or whose NodePort has accepted a connection.
    pub(super) fn keep_accepting(
        &mut self,
        backends: &mut Vec<SocketAddr>,
        node_port: u16,
        current: &[SocketAddr],
    ) {
        backends.retain(|backend| {
            let probe = Probe::Accepts(SocketAddr::new(backend.ip(), node_port), 1);
            current.contains(backend) || self.inquiry.probe(probe) == Some(Outcome::Up)
        });
    }

    /// A probe comes from somewhere on the network: the gateway, the forwarder or kindlb's container.
    fn admits_probes(&self, frontend: &Frontend) -> bool {
        let Sources::Only(ranges) = &frontend.sources else { return true };
        self.around
            .subnets
            .iter()
            .any(|subnet| ranges.iter().any(|range| range.contains(&subnet.prefix)))
    }
}
