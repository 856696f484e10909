//! The mode `pod`: each connection is translated to an endpoint, and routed through the endpoint's node.

use super::annotations::MODE;
use super::frontends::ServicePlanner;
use super::port::{PortPlan, PortState};
use crate::model::{Backend, ProbeResult, Routing};
use crate::plan::pods;

/// What to do about an address that stays silent although its pods are ready.
pub fn remedy_for_silence() -> String {
    format!(
        "if the CNI or a NetworkPolicy drops packets from outside the cluster, set {MODE} to nodeport"
    )
}

impl ServicePlanner<'_, '_> {
    pub(super) fn straight_to_pods(&mut self, port: &mut PortPlan<'_>) {
        port.routing = Routing::TO_PODS;
        port.backends.extend(self.pods(port));
        if !port.has_ready_endpoint() {
            return;
        }
        if port.backends.is_empty() {
            port.state = PortState::Failing("none of its endpoints can be reached".to_owned());
        } else if self.can_probe(port) && !self.is_observed() {
            // Only the rules know the way to a pod, so the probe goes through the address. Whether each
            // pod works is for its readiness to say, and `doctor` has later hops that tell why one fails.
            let outcome = self.accepts(port.front.socket(), 1);
            port.state = PortState::of_probe(port.front.socket(), outcome);
            if let (PortState::Failing(observed), Some(ProbeResult::Down)) =
                (&mut port.state, outcome)
            {
                *observed += &format!("; {}", remedy_for_silence());
            }
        }
    }

    /// Returns the ready endpoints, or else those that are terminating and still serve.
    pub(super) fn pods(&mut self, port: &PortPlan<'_>) -> Vec<Backend> {
        let endpoints = self.endpoints(port.spec, port.front.family());
        let choice = pods::choose(&endpoints, self.context, self.reads);
        self.balancer.pod_names.extend(choice.names());
        choice.refused.into_iter().for_each(|problem| self.balancer.add_problem(problem));
        if let Some(node_problem) = choice.node_problem {
            self.add_config_problem(node_problem);
        }
        choice.chosen.into_iter().map(|(backend, _)| backend).collect()
    }
}
