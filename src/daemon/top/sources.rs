//! Finds the samples for `top`'s rows in a report, which has the kernel's counters, and in the proxy's tallies.

use std::collections::BTreeMap;

use super::series::Sample;
use crate::model::gateway::ApiKind;
use crate::model::{
    BalancerReport, ObjectId, ObjectKind, ObjectName, Owner, OwnerKind, PortReport, Protocol,
    ProxiedReport, Report, RouteReport, State, pod_and_address,
};
use crate::plan::service::Mode;
use crate::proxy::{RouteTally, Tallies};

/// An object, with all that is needed to count its traffic and its backends'.
pub struct Source<'a> {
    pub id: ObjectId,
    pub state: Option<State>,
    pub message: Option<&'a String>,
    /// The ports that the kernel forwards to pods or nodes. `None` if the object asks for none.
    forwarded: Option<Vec<&'a PortReport>>,
    /// `None` if the proxy carries nothing for it.
    proxied: Option<RouteTally>,
    is_opaque: bool,
    /// The Gateways or the Ingress whose endpoints it uses.
    parents: Vec<&'a ProxiedReport>,
    service: Option<&'a BalancerReport>,
}

/// Returns every Service, Gateway and Ingress, and for each cluster the requests that match no Ingress.
pub fn owners<'a>(report: &'a Report, tallies: &Tallies) -> Vec<Source<'a>> {
    let mut all = Vec::from_iter(report.services.iter().map(Source::of_service));
    all.extend(report.gateways.iter().map(|gateway| Source::of_gateway(gateway, tallies)));
    all.extend(report.ingresses.iter().map(|ingress| Source::of_ingress(ingress, tallies)));
    all.extend(report.clusters.iter().map(|cluster| Source::of_unmatched(&cluster.name, tallies)));
    all
}

pub fn find<'a>(id: &ObjectId, report: &'a Report, tallies: &Tallies) -> Option<Source<'a>> {
    let Some(owner) = id.owner() else {
        let route = report.routes.iter().find(|route| route.id().as_ref() == Some(id))?;
        return Some(Source::of_route(id, route, report, tallies));
    };
    match owner.kind {
        OwnerKind::Service | OwnerKind::System => report.balancer(&owner).map(Source::of_service),
        OwnerKind::Gateway => Some(Source::of_gateway(report.proxied(&owner)?, tallies)),
        OwnerKind::Ingress => Some(Source::of_ingress(report.proxied(&owner)?, tallies)),
    }
}

/// A Gateway's port that the proxy serves has the proxy's socket as its backend.
fn forwarded_ports(gateway: &ProxiedReport) -> impl Iterator<Item = &PortReport> {
    gateway.balancer.ports.iter().filter(|port| {
        port.per_backend.iter().all(|backend| backend.pod.is_some() || backend.node.is_some())
    })
}

fn route_tally(tallies: &Tallies, balancers: &[Owner], route: &str) -> RouteTally {
    let mut sum = RouteTally::default();
    let tallies = balancers.iter().filter_map(|owner| tallies.of_route(owner, route));
    tallies.for_each(|tally| sum.merge(tally));
    sum
}

impl<'a> Source<'a> {
    fn new(id: ObjectId) -> Self {
        Self {
            id,
            state: None,
            message: None,
            forwarded: None,
            proxied: None,
            is_opaque: false,
            parents: Vec::new(),
            service: None,
        }
    }

    fn of_balancer(kind: OwnerKind, balancer: &'a BalancerReport) -> Self {
        let (state, message) = (Some(balancer.state), balancer.message.as_ref());
        Self { state, message, ..Self::new(balancer.owner(kind).into()) }
    }

    fn of_service(service: &'a BalancerReport) -> Self {
        Self {
            forwarded: Some(service.ports.iter().collect()),
            service: Some(service),
            ..Self::of_balancer(OwnerKind::Service, service)
        }
    }

    fn of_gateway(gateway: &'a ProxiedReport, tallies: &Tallies) -> Self {
        let balancer = &gateway.balancer;
        let routes = gateway.routes.iter().filter_map(|route| ObjectId::of_route("", route));
        let (opaque, http): (Vec<_>, Vec<_>) = routes.partition(ObjectId::is_opaque);
        Self {
            forwarded: (!opaque.is_empty()).then(|| forwarded_ports(gateway).collect()),
            proxied: Some(tallies.of_balancer(&balancer.owner(OwnerKind::Gateway))),
            is_opaque: !opaque.is_empty() && http.is_empty(),
            parents: vec![gateway],
            ..Self::of_balancer(OwnerKind::Gateway, balancer)
        }
    }

    fn of_ingress(ingress: &'a ProxiedReport, tallies: &Tallies) -> Self {
        let source = Self::of_balancer(OwnerKind::Ingress, &ingress.balancer);
        let balancer = Owner::of_all_ingresses(&source.id.cluster);
        let proxied = Some(route_tally(tallies, &[balancer], &source.id.route_name()));
        Self { proxied, parents: vec![ingress], ..source }
    }

    fn of_unmatched(cluster: &str, tallies: &Tallies) -> Self {
        let nameless = Owner::new(OwnerKind::Ingress, cluster, &ObjectName::default());
        let proxied = Some(route_tally(tallies, &[nameless.of_balancer()], ""));
        Self { proxied, ..Self::new(nameless.into()) }
    }

    fn of_route(
        id: &ObjectId,
        route: &'a RouteReport,
        report: &'a Report,
        tallies: &Tallies,
    ) -> Self {
        let gateways = Vec::from_iter(route.parents());
        let parents = gateways.iter().filter_map(|gateway| report.proxied(gateway));
        let (state, message, name) = (Some(route.state), route.message.as_ref(), id.route_name());
        let source = Self { state, message, ..Self::new(id.clone()) };
        let protocol = match id.kind {
            ObjectKind::Route(ApiKind::TcpRoute) => Protocol::Tcp,
            ObjectKind::Route(ApiKind::UdpRoute) => Protocol::Udp,
            _ => {
                let proxied = Some(route_tally(tallies, &gateways, &name));
                return Self {
                    proxied,
                    is_opaque: id.is_opaque(),
                    parents: parents.collect(),
                    ..source
                };
            }
        };
        let mut ports = Vec::new();
        for gateway in parents {
            let locations = gateway.locations.iter().filter(|location| location.route == name);
            let numbers = Vec::from_iter(locations.map(|location| location.port));
            let is_own =
                |port: &&PortReport| port.protocol == protocol && numbers.contains(&port.port);
            ports.extend(forwarded_ports(gateway).filter(is_own));
        }
        Self { forwarded: Some(ports).filter(|ports| !ports.is_empty()), ..source }
    }

    /// A report does not say which of a Gateway's endpoints are one route's.
    pub fn has_foreign_backends(&self) -> bool {
        self.id.kind.is_route() && self.proxied.is_some()
    }

    pub fn backends_are_nodes(&self) -> bool {
        self.service.is_some_and(|service| service.mode != Mode::Pod.name())
    }

    pub fn total(&self) -> Sample {
        let sum = |count: fn(&PortReport) -> u64| {
            self.forwarded.as_ref().map(|ports| ports.iter().map(|port| count(port)).sum())
        };
        Sample {
            proxied: self.proxied.as_ref().map(|tally| tally.total.clone()),
            is_opaque: self.is_opaque,
            connections: sum(|port| port.connections),
            refused: sum(|port| port.refused),
        }
    }

    /// Returns each pod or node by its name, with all its ports and families added up.
    pub fn backends(&self) -> BTreeMap<String, (State, Sample)> {
        let mut all = BTreeMap::new();
        for port in self.forwarded.iter().flatten() {
            for backend in &port.per_backend {
                let name = backend.pod.as_ref().or(backend.node.as_ref()).cloned();
                let name = name.unwrap_or_else(|| backend.address.ip().to_string());
                // A Gateway's port also has a problem if only a family that has no pods is closed.
                let is_failing = port.problem.is_some() && self.service.is_some();
                let sample = add_backend(&mut all, name, is_failing);
                *sample.connections.get_or_insert(0) += backend.connections;
            }
        }
        // Two Services may select one pod, which then has one frontend for both.
        let endpoints = self.parents.iter().flat_map(|parent| &parent.endpoints);
        let by_frontend =
            BTreeMap::from_iter(endpoints.map(|endpoint| (endpoint.frontend, endpoint)));
        for (frontend, endpoint) in by_frontend {
            let (pod, address) = pod_and_address(&endpoint.endpoint);
            let sample = add_backend(
                &mut all,
                pod.unwrap_or(address).to_owned(),
                endpoint.problem.is_some(),
            );
            sample.is_opaque = self.is_opaque;
            let sum = sample.proxied.get_or_insert_default();
            if let Some(tally) = self.proxied.as_ref().and_then(|own| own.endpoints.get(&frontend))
            {
                sum.merge(tally);
            }
        }
        let pods =
            self.service.filter(|_| !self.backends_are_nodes()).and_then(|own| own.pods.as_ref());
        for pod in pods.iter().flat_map(|pods| &pods.unready) {
            all.entry(pod.clone()).or_default();
        }
        all
    }
}

/// A backend is degraded if some of its ports fail.
fn add_backend(
    all: &mut BTreeMap<String, (State, Sample)>,
    name: String,
    is_failing: bool,
) -> &mut Sample {
    let of_port = if is_failing { State::Failing } else { State::Ready };
    let (state, sample) = all.entry(name).or_insert_with(|| (of_port, Sample::default()));
    if *state != of_port {
        *state = State::Degraded;
    }
    sample
}
