//! The objects and hosts that a name may mean, and whether a host answers. Every command asks here.

use std::collections::HashMap;

use itertools::Itertools;

use super::{
    Candidate, LocationReport, ObjectId, ObjectKind, ObjectName, Objects, OwnerKind, ProxiedReport,
    Report, Responder, host_fit,
};

impl Report {
    /// Returns every object that a name may mean.
    pub fn candidates(&self) -> Vec<Candidate> {
        let mut all = Vec::new();
        for service in &self.services {
            let id = service.owner(OwnerKind::Service).into();
            all.push(Candidate { hosts: service.names.clone(), ..Candidate::new(id) });
        }
        all.extend(self.gateways.iter().map(|gateway| proxied(OwnerKind::Gateway, gateway)));
        all.extend(self.ingresses.iter().map(|ingress| proxied(OwnerKind::Ingress, ingress)));

        let mut served_hosts: HashMap<(&str, &str), Vec<String>> = HashMap::new();
        for ProxiedReport { balancer, locations, .. } in &self.gateways {
            for location in locations {
                let hosts = served_hosts.entry((&balancer.cluster, &location.route)).or_default();
                hosts.extend(location.host.clone());
            }
        }
        for (id, route) in self.routes.iter().filter_map(|route| Some((route.id()?, route))) {
            let name = id.route_name();
            // A route that no listener takes has only the hosts that it asks for.
            let hosts = served_hosts.get(&(&*id.cluster, name.as_str())).unwrap_or(&route.hosts);
            all.push(Candidate { hosts: hosts.clone(), ..Candidate::new(id.clone()) });
        }
        for object in &self.unserved {
            let Some(owner) = object.owner() else { continue };
            let hosts = object.hosts.clone();
            all.push(Candidate { is_served: false, hosts, ..Candidate::new(owner.into()) });
        }
        all
    }

    /// Returns the locations of a route or an Ingress, or those of all the routes of a Gateway.
    pub fn locations_of(&self, id: &ObjectId) -> Vec<&LocationReport> {
        if let Some(owner) = id.owner() {
            return self.proxied(&owner).into_iter().flat_map(|own| &own.locations).collect();
        }
        let route = id.route_name();
        let gateways = self.gateways.iter().filter(|own| *own.balancer.cluster == *id.cluster);
        gateways.flat_map(|own| &own.locations).filter(|own| own.route == route).collect()
    }

    /// Returns the best answer that an object's rules for a host give, if it has any.
    pub fn responder(&self, id: &ObjectId, host: &str) -> Option<Responder> {
        let fit = |location: &LocationReport| match &location.host {
            Some(own) => host_fit(own, host, id.kind),
            None => Some(0),
        };
        let fitting = self.locations_of(id).into_iter().filter(|own| fit(own).is_some());
        fitting.max_set_by_key(|own| fit(own)).iter().map(|own| own.responder).min()
    }

    /// An object is only degraded while one host answers, though another may be wholly dead. Returns
    /// the cause for such a host. `message` is the object's.
    pub fn why_host_fails(&self, id: &ObjectId, host: &str, message: &str) -> Option<String> {
        (self.responder(id, host) == Some(Responder::Error))
            .then(|| format!("no rule for {host} answers: {message}"))
    }
}

fn proxied(kind: OwnerKind, proxied: &ProxiedReport) -> Candidate {
    let ProxiedReport { balancer, locations, endpoints, unavailable, .. } = proxied;
    let of_rules = locations.iter().filter_map(|location| location.host.as_ref());
    let backends = endpoints.iter().map(|endpoint| &endpoint.backend);
    let backends = backends.chain(unavailable.iter().map(|failing| &failing.backend));
    let service = |backend: &String| {
        let (namespace, name) = backend.split(':').next()?.split_once('/')?;
        Some(ObjectName::new(namespace, name))
    };
    Candidate {
        hosts: of_rules.chain(&balancer.names).unique().cloned().collect(),
        backends: backends.dedup().filter_map(service).collect(),
        ..Candidate::new(balancer.owner(kind).into())
    }
}

impl Objects {
    /// Returns the hosts in the manifest of an Ingress, a Gateway or a route, in lower case.
    pub fn declared_hosts(&self, kind: ObjectKind, name: &ObjectName) -> Vec<String> {
        let hosts: Vec<&String> = match kind {
            ObjectKind::INGRESS => {
                let rules = self.ingress.get(name).into_iter().flat_map(|own| &own.rules);
                rules.map(|rule| &rule.host).collect()
            }
            ObjectKind::GATEWAY => {
                let gateway = self.gateway.gateways.get(name).into_iter();
                gateway.flat_map(|own| &own.spec.listeners).flat_map(|own| &own.hostname).collect()
            }
            ObjectKind::Route(kind) => {
                let route = self.gateway.routes.get(&kind).and_then(|routes| routes.get(name));
                route.into_iter().flat_map(|own| &own.spec.hostnames).collect()
            }
            ObjectKind::Owner(_) => Vec::new(),
        };
        let named = hosts.into_iter().filter(|host| !host.is_empty());
        named.map(|host| host.to_ascii_lowercase()).unique().collect()
    }
}
