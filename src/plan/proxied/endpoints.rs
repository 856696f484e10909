//! From a port of a Service to the pods that get its traffic.

use std::net::IpAddr;

use http::StatusCode;

use super::backends::BackendPort;
use super::planner::ProxyPlanner;
use crate::http::{Observed, Refusal, UpstreamEndpoint};
use crate::model::{
    Backend, Family, Front, Health, ObjectName, PortReference, Problem, Protocol, Reason,
    stable_hash,
};
use crate::plan::memo::{UpstreamHost, UpstreamKey};
use crate::plan::pod_health::{self, Pod};
use crate::plan::pods::{self, PodChoice};

/// Each slot costs the engine a process or a socket, so a backend's further pods get no requests.
const MOST_PODS_BY_SLOTS: usize = 64;

/// The pods that have a private frontend, and the endpoint of each.
type Reached = (Vec<Pod>, Vec<UpstreamEndpoint>);

impl<'a> ProxyPlanner<'a> {
    /// Chooses among the port's endpoints of one family. Beside what no balancer forwards to, a
    /// manifest must not lead the proxy to the machine that kindlb runs on, or into another cluster.
    pub fn pods(&mut self, backend: &BackendPort<'_>, family: Family) -> PodChoice<'a> {
        let (own, nodes) = (self.own_addresses(), self.context.nodes);
        let why_refused = |address: IpAddr| {
            let foreign = nodes.is_of_another_cluster(address).then_some("another cluster's node");
            own.contains(&address).then_some("one of kindlb's own addresses").or(foreign)
        };

        let (mut endpoints, mut refused) = (Vec::new(), Vec::new());
        let slices = self.reads.slices(&backend.service).into_iter();
        for (endpoint, port) in slices.flat_map(|slice| slice.endpoints_for(backend.port, family)) {
            let address =
                endpoint.address.parse::<IpAddr>().ok().map(|address| address.to_canonical());
            match address.zip(address.and_then(why_refused)) {
                Some((address, kind)) => refused.push(pods::refused(address, kind)),
                None => endpoints.push((endpoint, port)),
            }
        }
        let mut choice = pods::choose(&endpoints, self.context, &mut self.reads);
        choice.refused.extend(refused);
        choice
    }

    /// Returns the endpoints that get an upstream's traffic, and what was observed of all.
    pub(super) fn endpoints(
        &mut self,
        key: &UpstreamKey,
    ) -> (Result<Vec<UpstreamEndpoint>, Refusal>, Observed) {
        let reached = match &key.host {
            UpstreamHost::Service(service) => {
                self.reach_pods(service, key.port).map_err(Health::failing)
            }
            UpstreamHost::External(name) => self.reach_external(name, key.port),
        };
        let (pods, endpoints) = match reached {
            Ok(found) => found,
            Err(health) => {
                let first = health.problems.first();
                let cause = first.map_or("it has not been tried yet", |problem| &problem.message);
                let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause);
                return (Err(refusal), Observed { health, failing: Vec::new() });
            }
        };
        let mut observed = Observed { health: pod_health::sum_up(&pods), failing: Vec::new() };
        let (is_in_use, mut in_use) = (pod_health::in_use(&pods), Vec::new());
        for (pod, endpoint) in pods.iter().zip(endpoints) {
            if let Some(problem) = pod.health.problem().filter(|_| pod.fails()) {
                observed.failing.push((endpoint.clone(), problem.message));
            }
            in_use.extend(is_in_use(pod).then_some(endpoint));
        }
        in_use.shrink_to_fit();
        (Ok(in_use), observed)
    }

    /// A pod of a dual-stack Service has an endpoint in each family, and needs only one.
    fn reach_pods(&mut self, service: &ObjectName, port: u16) -> Result<Reached, Problem> {
        let backend = &(self.backend_port(service, Protocol::Tcp, &PortReference::Number(port)))
            .map_err(|cause| Reason::InvalidBackend.because(cause))?;
        let mut first_problem = None;
        for family in Family::BOTH {
            let choice = self.pods(backend, family);
            first_problem = first_problem.or(choice.problem());
            match self.lease_all(choice.pods(), service) {
                Ok(reached) => return Ok(reached),
                Err(problem) => first_problem = first_problem.or(problem),
            }
        }
        Err(first_problem.unwrap_or_else(|| self.why_no_endpoint(backend)))
    }

    fn reach_external(&mut self, name: &str, port: u16) -> Result<Reached, Health> {
        let mut first_problem = None;
        for servers in self.external_servers(name, port)? {
            match self.lease_all(servers, &ObjectName::new("", name)) {
                Ok(reached) => return Ok(reached),
                Err(problem) => first_problem = first_problem.or(problem),
            }
        }
        Err(first_problem.map_or(Health::UNOBSERVED, Health::failing))
    }

    /// Gives each pod a private frontend, and probes it. Fails if none has got one.
    fn lease_all(
        &mut self,
        mut chosen: Vec<Pod>,
        team: &ObjectName,
    ) -> Result<Reached, Option<Problem>> {
        if self.may_use_slots() && chosen.len() > MOST_PODS_BY_SLOTS {
            // By name, so that most of them stay when one comes or goes.
            chosen.sort_by(|one, other| one.label.cmp(&other.label));
            chosen.truncate(MOST_PODS_BY_SLOTS);
        }
        let (mut pods, mut endpoints, mut problem) = (Vec::new(), Vec::new(), None);
        for mut pod in chosen {
            let id = match pod.backend {
                Backend::Pod { id, .. } => id,
                Backend::Dnat(_) | Backend::Routed { .. } => stable_hash(&pod.label),
            };
            match self.lease(pod.backend, true) {
                Ok(front) => {
                    self.observe(&mut pod, front, team);
                    endpoints.push(UpstreamEndpoint { id, front, label: pod.label.clone() });
                    pods.push(pod);
                }
                Err(cause) => problem = problem.or(Some(Reason::LimitExceeded.because(cause))),
            }
        }
        if pods.is_empty() { Err(problem) } else { Ok((pods, endpoints)) }
    }

    fn uses_slots(&self) -> bool {
        self.context.forwarding.proxy.as_ref().is_some_and(|connectivity| connectivity.uses_slots)
    }

    /// The way to the pods is looked for when the first route is planned, so that plan cannot know it.
    fn may_use_slots(&self) -> bool {
        self.context.forwarding.proxy.is_none() || self.uses_slots()
    }

    /// Where the proxy needs a slot to reach the pod, the probe starts behind that slot.
    fn observe(&mut self, pod: &mut Pod, front: Front, service: &ObjectName) {
        pod.probe(front, service, self.context, &mut self.reads);
        if self.uses_slots()
            && let Some(problem) = self.reads.slot_problem(&front)
        {
            let slot = match problem.reason {
                Reason::WaitingForSlot => Health::pending(problem.clone()),
                _ => Health::failing(problem.clone()).of(format_args!("the pod {}", pod.label)),
            };
            pod.health = slot.then(std::mem::take(&mut pod.health));
        }
    }

    pub fn why_no_endpoint(&mut self, backend: &BackendPort<'_>) -> Problem {
        let slices = self.reads.slices(&backend.service);
        let service = self.reads.service(&backend.service);
        let selects_nothing = service.is_some_and(|service| !service.selector.is_empty())
            && slices.iter().all(|slice| slice.endpoints.is_empty());
        Reason::NoEndpoints.because(match slices.iter().flat_map(|slice| &slice.unready).next() {
            Some(pod) => format!("no endpoint is ready, and {pod} is one that is not"),
            None if selects_nothing => {
                "no endpoint is ready: the selector matches no running pod".to_owned()
            }
            None => "no EndpointSlice has a ready address for this port".to_owned(),
        })
    }
}
