//! Leaves out the pods that do not answer while another does.
//!
//! A readiness probe comes from the pod's own node, and may try another port or none. These take the
//! path of the traffic, each through the pod's private frontend.

use std::net::SocketAddr;

use super::context::ClusterContext;
use super::inputs::Phase;
use super::reads::Reads;
use crate::model::text::join_first;
use crate::model::{
    Backend, Cadence, Endpoint, Front, Health, ObjectName, Probe, ProbeResult, Problem, Reason,
    State,
};

/// One of a port's pods.
pub struct Pod {
    pub backend: Backend,
    /// Its name and address, for messages.
    pub label: String,
    pub health: Health,
    outcome: Option<ProbeResult>,
}

impl Pod {
    /// Returns a server outside the cluster, which is treated as a pod is.
    pub fn external(name: &str, address: SocketAddr) -> Self {
        let label = if name == address.ip().to_string() {
            address.to_string()
        } else {
            format!("{name} ({address})")
        };
        Self { backend: Backend::Dnat(address), label, health: Health::READY, outcome: None }
    }

    fn is_external(&self) -> bool {
        matches!(self.backend, Backend::Dnat(_))
    }

    pub fn new(backend: Backend, endpoint: &Endpoint) -> Self {
        let address = match backend {
            Backend::Pod { address, .. } | Backend::Dnat(address) => address.to_string(),
            Backend::Routed { node } => node.to_string(),
        };
        let label = match &endpoint.pod {
            Some(pod) => format!("{} ({address})", pod.name),
            None => address,
        };
        Self { backend, label, health: Health::READY, outcome: None }
    }

    /// `front` is its private frontend. Only the daemon's plan has the real ones.
    pub fn probe(
        &mut self,
        front: Front,
        service: &ObjectName,
        context: &ClusterContext<'_>,
        reads: &mut Reads<'_>,
    ) {
        if context.forwarding.phase == Phase::Observed {
            return;
        }
        let cadence = Cadence::paced(0, context.team_of(service));
        self.outcome = reads.probe(Probe::Accepts(front.socket()), cadence);
        self.health = match self.outcome {
            None => Health::UNOBSERVED,
            Some(ProbeResult::Up) => Health::READY,
            Some(failure) => Health::failing(Reason::NoAnswer.because(format!(
                "the {} {} {}",
                if self.is_external() { "server" } else { "pod" },
                self.label,
                failure.words()
            ))),
        };
    }

    pub fn fails(&self) -> bool {
        self.health.state == State::Failing
    }
}

pub fn one_answers(pods: &[Pod]) -> bool {
    pods.iter().any(|pod| pod.outcome == Some(ProbeResult::Up))
}

/// Tells for each pod whether it gets traffic. While none is known to answer, all do.
pub fn in_use(pods: &[Pod]) -> impl Fn(&Pod) -> bool + use<> {
    let has_working = pods.iter().any(|pod| pod.health.state == State::Ready);
    move |pod| !(has_working && pod.fails())
}

pub fn backends_in_use(pods: &[Pod]) -> Vec<Backend> {
    let is_in_use = in_use(pods);
    pods.iter().filter(|pod| is_in_use(pod)).map(|pod| pod.backend).collect()
}

/// A new pod is ready by Kubernetes' word, so beside one that answers it is not waited for.
pub fn sum_up(pods: &[Pod]) -> Health {
    let with = |state| pods.iter().filter(move |pod| pod.health.state == state);
    let failures = with(State::Failing).flat_map(|pod| &pod.health.problems);
    if with(State::Ready).next().is_some() {
        let left_out = |problem: &Problem| {
            Reason::PodLeftOut.because(format!("{}, and is left out", problem.message))
        };
        return Health::answering(failures.map(left_out));
    }
    if let Some(unobserved) = with(State::Pending).next() {
        return unobserved.health.clone();
    }
    let Some(first) = failures.clone().next() else { return Health::READY };
    let mut causes = join_first(2, failures.map(|problem| &problem.message), ", ");
    if let Some(outcome) =
        pods[0].outcome.filter(|_| first.reason == Reason::NoAnswer && !pods[0].is_external())
    {
        causes = format!("{causes}; {}", advice(outcome));
    }
    Health::failing(first.reason.because(causes))
}

/// Says where to look when no pod answers.
pub fn advice(outcome: ProbeResult) -> &'static str {
    match outcome {
        ProbeResult::Refused => "check that the pods listen on the Service's targetPort",
        _ => "check that no NetworkPolicy or firewall drops the packets to the pods",
    }
}
