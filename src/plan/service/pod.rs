//! The mode `pod`: each connection is translated to an endpoint, and routed through the endpoint's node.

use super::annotations::MODE;
use super::frontends::ServicePlanner;
use super::port::{PortPlan, PortState};
use crate::model::{ProbeResult, Routing, State};
use crate::plan::pod_health::Pod;
use crate::plan::{paths, pod_health, pods};

/// What to do about an address that stays silent although its pods are ready.
pub fn remedy_for_silence() -> String {
    format!(
        "if the CNI or a NetworkPolicy drops packets from outside the cluster, set {MODE} to nodeport"
    )
}

impl ServicePlanner<'_, '_> {
    pub(super) fn straight_to_pods(&mut self, port: &mut PortPlan<'_>) {
        port.routing = Routing::TO_PODS;
        let pods = self.pods(port);
        port.backends.extend(pod_health::backends_in_use(&pods));
        if !port.has_ready_endpoint() {
            return;
        }
        if port.backends.is_empty() {
            port.state = PortState::Failing("none of its endpoints can be reached".to_owned());
        } else if self.can_probe_by_address(port) && !self.is_observed() {
            // Only the rules know the way to a pod, so the probe goes through the address.
            let outcome = self.accepts(port.front.socket());
            port.state = PortState::of_probe(port.front.socket(), outcome);
            if pod_health::one_answers(&pods) {
                self.findings.advice = Some(paths::BLOCKED_HERE);
            } else if let (PortState::Failing(observed), Some(ProbeResult::Down)) =
                (&mut port.state, outcome)
            {
                *observed += &format!("; {}", remedy_for_silence());
            } else if outcome == Some(ProbeResult::Refused) {
                self.findings.advice = Some(pod_health::advice(ProbeResult::Refused));
            }
        } else if port.is_tcp() && !self.is_observed() {
            // The source ranges keep a probe from the address, and not from the pods.
            let health = pod_health::sum_up(&pods);
            port.state = match (health.state, health.problem()) {
                (State::Failing, Some(problem)) => PortState::Failing(problem.message),
                (State::Pending, _) => {
                    PortState::Pending("no pod has accepted a connection yet".to_owned())
                }
                _ if pod_health::one_answers(&pods) => PortState::Open,
                _ => PortState::Unchecked,
            };
        }
    }

    /// A relay accepts a connection whatever becomes of it.
    fn can_probe_by_address(&self, port: &PortPlan<'_>) -> bool {
        self.can_probe(port) && !self.is_relayed(port)
    }

    /// Returns the ready endpoints, or else those that are terminating and still serve.
    pub(super) fn pods(&mut self, port: &PortPlan<'_>) -> Vec<Pod> {
        let endpoints = self.endpoints(port.spec, port.front.family());
        let choice = pods::choose(&endpoints, self.context, &mut self.proxy.reads);
        self.balancer.pod_names.extend(choice.names());
        // A lone pod is never left out, and the probe of the address is about that pod anyway.
        let needs_own_probes = choice.chosen.len() > 1 || !self.can_probe_by_address(port);
        let pods = if port.is_tcp() && needs_own_probes {
            self.proxy.probe_all(&choice, &self.balancer.owner.object)
        } else {
            choice.pods()
        };
        let health = pod_health::sum_up(&pods);
        if health.state == State::Degraded {
            self.findings.partial_failures.extend(health.problems);
        }
        choice.refused.into_iter().for_each(|problem| self.balancer.add_problem(problem));
        if let Some(node_problem) = choice.node_problem {
            self.add_config_problem(node_problem);
        }
        pods
    }
}
