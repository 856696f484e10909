//! From a port of a Service to the pods that get its traffic.

use std::net::IpAddr;

use http::StatusCode;

use super::backends::BackendPort;
use super::planner::ProxyPlanner;
use crate::http::{Refusal, UpstreamEndpoint};
use crate::model::{Backend, Family, PortReference};
use crate::plan::memo::UpstreamKey;
use crate::plan::pods::{self, PodChoice};

impl<'a> ProxyPlanner<'a> {
    /// Returns the addresses from which this machine, and whatever relays for it, reach the proxy.
    pub fn own_addresses(&mut self) -> Vec<IpAddr> {
        let forwarding = self.context.forwarding;
        let mut own = Vec::from_iter(self.context.network.gateways());
        own.extend(forwarding.masquerades_as.iter().chain(self.reads.machine_addresses()));
        if let Some(connectivity) = &forwarding.proxy {
            let addresses = connectivity.listen_addresses.iter();
            own.extend(addresses.flat_map(|address| [address.target, address.listen]));
        }
        own
    }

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

    /// A pod of a dual-stack Service has an endpoint in each family, and needs only one.
    pub(super) fn endpoints(
        &mut self,
        key: &UpstreamKey,
    ) -> Result<Vec<UpstreamEndpoint>, Refusal> {
        let unavailable = |cause| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause);
        let number = PortReference::Number(key.port.number);
        let backend =
            &self.backend_port(&key.service, key.port.protocol, &number).map_err(unavailable)?;
        let mut first_cause = None;
        for family in Family::BOTH {
            let choice = self.pods(backend, family);
            let problem = choice.node_problem.or(choice.refused.into_iter().next());
            first_cause = first_cause.or(problem.map(|problem| problem.message));
            let mut endpoints = Vec::new();
            for (pod, endpoint) in choice.chosen {
                let Backend::Pod { address, id, .. } = pod else { continue };
                let label = match &endpoint.pod {
                    Some(pod) => format!("{} ({address})", pod.name),
                    None => address.to_string(),
                };
                match self.lease(pod, family) {
                    Ok(front) => endpoints.push(UpstreamEndpoint { id, front, label }),
                    Err(cause) => first_cause = first_cause.or(Some(cause)),
                }
            }
            if !endpoints.is_empty() {
                return Ok(endpoints);
            }
        }
        let slices = self.reads.slices(&backend.service);
        let cause = match (first_cause, slices.iter().flat_map(|slice| &slice.unready).next()) {
            (Some(cause), _) => cause,
            (None, Some(pod)) => format!("no endpoint is ready, and {pod} is one that is not"),
            (None, None) => "no EndpointSlice has a ready address for this port".to_owned(),
        };
        Err(unavailable(cause))
    }
}
