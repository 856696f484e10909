//! Moves each port to its next [stage](super::stage), and holds back the frontends that must wait.

use std::net::SocketAddr;

use super::frontends::{Candidates, ServicePlanner};
use super::stage::{Endpoints, Loss, NodePath, Observed, PortStage, Stage};
use crate::model::{Backend, Front, Frontend, ProbeResult, Protocol, Reason, Routing, Target};

impl ServicePlanner<'_, '_> {
    pub(super) fn previous_stage(&self, front: Front) -> PortStage {
        if self.is_observed() {
            return PortStage::ROUTED;
        }
        let previous = self.input.previous().and_then(|previous| previous.plan.stages.get(&front));
        previous.copied().unwrap_or_default()
    }

    /// Notes what a TCP port has for endpoints, and the NodePorts of their nodes.
    pub(super) fn note_endpoints(&mut self, candidates: &Candidates<'_>) {
        let Candidates { front, port, endpoints, has_ready_endpoint, .. } = candidates;
        let state = match has_ready_endpoint {
            _ if front.port.protocol != Protocol::Tcp || self.findings.endpoints_pending => return,
            false if endpoints.is_empty() => Endpoints::None,
            false => return,
            true if self.is_added_port(*front) => Endpoints::ReadyForAddedPort,
            true => Endpoints::Ready,
        };
        let nodes = self.context.nodes.hosting(endpoints, front.family());
        let node_port = |node| Some(Backend::Dnat(SocketAddr::new(node, port.node_port?)));
        self.endpoints.insert(*front, (state, nodes.into_iter().filter_map(node_port).collect()));
    }

    fn is_added_port(&self, front: Front) -> bool {
        let Some(previous) =
            self.input.previous().filter(|previous| previous.plan.object.is_some())
        else {
            return false;
        };
        self.is_published
            && !self.current.contains_key(&(front.port, front.family()))
            && previous.balancer.frontends.iter().any(|(own, _)| own.address == front.address)
    }

    /// Call this after the Service's readiness has been judged.
    pub(super) fn advance_stages(&mut self) {
        let mut frontends = std::mem::take(&mut self.balancer.frontends);
        for (front, frontend) in &mut frontends {
            let before = self.previous_stage(*front);
            let (endpoints, node_ports) = self.endpoints.remove(front).unzip();
            let node_path = self.choose_node_path(*front, frontend, before);
            let answers = !self.balancer.closed.contains_key(front);
            let next = before.next(&Observed { endpoints, node_path, answers }, self.context.now);
            if let Stage::Warming { until } = next.stage {
                // Under the policy Local no node is chosen before kube-proxy's health check passes.
                if frontend.backends().is_empty() {
                    frontend.target = Target::to(node_ports.unwrap_or_default());
                }
                frontend.target.hold();
                self.plan.readiness.expire_by(until);
            }
            if next != PortStage::default() {
                self.plan.stages.insert(*front, next);
            }
        }
        self.balancer.frontends = frontends;
    }

    /// A passthrough frontend that kube-proxy may not know is held back, or gets stand-ins.
    fn choose_node_path(
        &mut self,
        front: Front,
        frontend: &mut Frontend,
        before: PortStage,
    ) -> NodePath {
        if !frontend.routing.to_nodes {
            return NodePath::Dnat;
        }
        if frontend.backends().is_empty() {
            let problem = self.plan.readiness.problem.as_ref();
            let lacks_endpoints =
                problem.is_some_and(|problem| problem.reason == Reason::NoEndpoints);
            return NodePath::NoNode(if lacks_endpoints { Loss::Endpoints } else { Loss::Nodes });
        }
        if before.is_routed() || self.kube_proxy_knows(front) {
            return NodePath::Synced { is_proven: self.proven.contains(&front) };
        }
        let stand_ins = if before.has_been_routed() {
            // kube-proxy gets a NodePort back no sooner than the address.
            Vec::new()
        } else if self.was_sent_to_pods(front) {
            // A Service that comes from pod mode may have no NodePorts, and its pods work already.
            self.pods(front)
        } else {
            self.working_node_ports(front, frontend.backends())
        };
        let has_stand_ins = !stand_ins.is_empty();
        if has_stand_ins {
            let to_pods = stand_ins.iter().any(|backend| matches!(backend, Backend::Pod { .. }));
            frontend.routing = Routing { to_nodes: false, to_pods };
            frontend.target = Target::to(stand_ins);
        } else {
            frontend.target.hold();
        }
        NodePath::Unsynced { has_stand_ins }
    }

    fn kube_proxy_knows(&mut self, front: Front) -> bool {
        let (readiness, now) = (&mut self.plan.readiness, self.context.now);
        self.is_published
            && match front.port.protocol {
                Protocol::Tcp => readiness.kube_proxy_has_had_time(now),
                Protocol::Udp | Protocol::Sctp => readiness.kube_proxy_has_caught_up(now),
            }
    }

    /// Returns the NodePorts of `backends`, as far as they are known to work.
    fn working_node_ports(&mut self, front: Front, backends: &[Backend]) -> Vec<Backend> {
        let port = self.input.service.ports.iter().find(|port| port.port == front.port);
        let Some(node_port) = port.and_then(|port| port.node_port) else { return Vec::new() };
        let on_node =
            |backend: &Backend| Backend::Dnat(SocketAddr::new(backend.next_hop(), node_port));
        let mut node_ports: Vec<Backend> = backends.iter().map(on_node).collect();
        if front.port.protocol == Protocol::Tcp {
            let current = self.current_backends(front);
            node_ports.retain(|backend| match self.accepts(backend.shown_as(&front), 1) {
                Some(outcome) => outcome == ProbeResult::Up,
                None => current.contains(backend),
            });
        }
        node_ports
    }
}
