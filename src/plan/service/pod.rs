//! The mode `pod`: each connection is translated to an endpoint, and routed through the endpoint's node.

use super::annotations::MODE;
use super::frontends::ServicePlanner;
use super::port_state::PortState;
use crate::model::{Backend, EndpointState, Front, ProbeResult, Protocol, ServicePort};
use crate::plan::pods;

/// What to do about an address that stays silent although its pods are ready.
pub fn remedy_for_silence() -> String {
    format!(
        "if the CNI or a NetworkPolicy drops packets from outside the cluster, set {MODE} to nodeport"
    )
}

impl ServicePlanner<'_, '_> {
    pub(super) fn straight_to_pods(&mut self, front: Front, port: &ServicePort) -> Vec<Backend> {
        let mut backends = self.pods(front);
        let endpoints = self.endpoints(port, front.family());
        let named = self.named_backends(front, port, endpoints.is_empty());
        let has_ready_endpoint = !named.is_empty()
            || endpoints.iter().any(|(endpoint, _)| endpoint.state == EndpointState::Ready);
        backends.extend(named);

        self.findings.has_ready_endpoint |= has_ready_endpoint;
        let state = if !has_ready_endpoint {
            PortState::NoEndpoint
        } else if backends.is_empty() {
            PortState::Failing("none of its endpoints can be reached".to_owned())
        } else {
            self.probe_pods(front)
        };
        self.findings.ports.push((front, state));
        backends
    }

    /// Returns the ready endpoints, or else those that are terminating and still serve.
    pub(super) fn pods(&mut self, front: Front) -> Vec<Backend> {
        let ports = &self.input.service.ports;
        let Some(port) = ports.iter().find(|port| port.port == front.port) else {
            return Vec::new();
        };
        let choice = pods::choose(&self.endpoints(port, front.family()), self.context, self.reads);
        self.balancer.pod_names.extend(choice.names());
        choice.refused.into_iter().for_each(|problem| self.balancer.add_problem(problem));
        if let Some(node_problem) = choice.node_problem {
            self.add_config_problem(node_problem);
        }
        choice.chosen.into_iter().map(|(backend, _)| backend).collect()
    }

    /// Only the rules know the way to a pod, so the probe goes through the address. Whether each
    /// pod works is for its readiness to say.
    fn probe_pods(&mut self, front: Front) -> PortState {
        // `doctor` has later hops that tell why an address fails.
        if front.port.protocol != Protocol::Tcp || !self.admits_probes(front) || self.is_observed()
        {
            return PortState::Unchecked;
        }
        let outcome = self.accepts(front.socket(), 1);
        match PortState::of_probe(front.socket(), outcome) {
            PortState::Failing(observed) if outcome == Some(ProbeResult::Down) => {
                PortState::Failing(format!("{observed}; {}", remedy_for_silence()))
            }
            state => state,
        }
    }

    pub(super) fn was_sent_to_pods(&self, front: Front) -> bool {
        self.current_backends(front).iter().any(|backend| matches!(backend, Backend::Pod { .. }))
    }
}
