//! Finds what a name means in a report, and narrows a report to what a command asks about.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;

use crate::error::failure;
use crate::model::text::{did_you_mean, join_first};
use crate::model::{
    Candidate, NamePattern, ObjectId, ObjectKind, ObjectName, OwnerKind, ProxiedReport, Report,
    Scope, Selection,
};

/// Fails if the scope names a cluster that is not served.
pub fn check_clusters(report: &Report, scope: &Scope) -> Result<()> {
    let Some(name) = scope.clusters.iter().find(|name| report.cluster(name).is_none()) else {
        return Ok(());
    };
    if let Some(reason) = report.why_unserved(name) {
        return Err(failure(
            format!("the cluster {name} is not served: {reason}"),
            format!("add it with `kindlb start --cluster {name}`"),
        ));
    }
    let suggestion = did_you_mean(name, report.clusters.iter().map(|cluster| &cluster.name));
    Err(failure(
        format!("there is no cluster {name}{suggestion}"),
        "give --cluster a name from `kind get clusters`, or --context one such as kind-NAME",
    ))
}

/// Removes the clusters and the objects that are out of scope.
pub fn keep_scope(report: &mut Report, scope: &Scope) -> Result<()> {
    check_clusters(report, scope)?;
    if !scope.clusters.is_empty() {
        keep_clusters(report, |name| scope.has_cluster(name));
    }
    keep(report, |id| scope.contains(id));
    Ok(())
}

/// Removes everything but these objects and their clusters.
pub fn keep_objects(report: &mut Report, objects: &[ObjectId]) {
    keep_clusters(report, |name| objects.iter().any(|id| *id.cluster == *name));
    keep(report, |id| objects.contains(id));
}

fn keep_clusters(report: &mut Report, is_wanted: impl Fn(&str) -> bool) {
    report.clusters.retain(|cluster| is_wanted(&cluster.name));
    report
        .networks
        .retain(|network| report.clusters.iter().any(|cluster| cluster.network == network.name));
    report.unserved.retain(|object| is_wanted(&object.cluster));
}

fn keep(report: &mut Report, is_wanted: impl Fn(&ObjectId) -> bool) {
    report.services.retain(|service| is_wanted(&service.owner(OwnerKind::Service).into()));
    report.gateways.retain(|own| is_wanted(&own.balancer.owner(OwnerKind::Gateway).into()));
    report.ingresses.retain(|own| is_wanted(&own.balancer.owner(OwnerKind::Ingress).into()));
    report.routes.retain(|route| route.id().is_some_and(|id| is_wanted(&id)));
    report.unserved.retain(|object| object.owner().is_none_or(|owner| is_wanted(&owner.into())));
}

/// Returns every object in the report that a name may mean.
pub fn candidates(report: &Report) -> Vec<Candidate> {
    let mut all = Vec::new();
    for service in &report.services {
        let id = service.owner(OwnerKind::Service).into();
        all.push(Candidate { hosts: service.names.clone(), ..Candidate::new(id) });
    }
    all.extend(report.gateways.iter().map(|gateway| proxied(OwnerKind::Gateway, gateway)));
    all.extend(report.ingresses.iter().map(|ingress| proxied(OwnerKind::Ingress, ingress)));

    let mut route_hosts: HashMap<(&str, &str), Vec<String>> = HashMap::new();
    for ProxiedReport { balancer, locations, .. } in &report.gateways {
        for location in locations {
            let hosts = route_hosts.entry((&balancer.cluster, &location.route)).or_default();
            hosts.extend(location.host.clone());
        }
    }
    for id in report.routes.iter().filter_map(|route| route.id()) {
        let name = id.route_name();
        let hosts = route_hosts.get(&(&*id.cluster, name.as_str())).cloned().unwrap_or_default();
        all.push(Candidate { hosts, ..Candidate::new(id) });
    }
    let unserved = report.unserved.iter().filter_map(|object| object.owner());
    all.extend(
        unserved.map(|owner| Candidate { is_served: false, ..Candidate::new(owner.into()) }),
    );
    all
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

/// Returns what the name means, whether or not kindlb serves it: one object, or all that share a host.
pub fn resolve(report: &Report, scope: &Scope, pattern: &NamePattern) -> Result<Selection> {
    check_clusters(report, scope)?;
    let candidates = candidates(report);
    let found = scope.select(pattern, &candidates);
    if found.objects.is_empty() {
        return Err(not_found(scope, pattern, &candidates));
    }
    if found.is_ambiguous() {
        let names = join_first(8, &found.objects, " or ");
        let help = "name one of them in full, or add -n or --context";
        return Err(failure(format!("{pattern} could be {names}"), help));
    }
    Ok(found)
}

/// Tells whether the name fits several objects, which no amount of waiting changes.
pub fn is_ambiguous(report: &Report, scope: &Scope, pattern: &NamePattern) -> bool {
    scope.select(pattern, &candidates(report)).is_ambiguous()
}

/// As [`resolve`], but fails for an object that kindlb does not serve.
pub fn find(report: &Report, scope: &Scope, pattern: &NamePattern) -> Result<Selection> {
    let found = resolve(report, scope, pattern)?;
    for unserved in &report.unserved {
        if let Some(id) = unserved.owner().map(ObjectId::from)
            && found.objects.contains(&id)
        {
            return Err(failure(format!("{id} is not served: {}", unserved.reason), ""));
        }
    }
    Ok(found)
}

fn not_found(scope: &Scope, pattern: &NamePattern, candidates: &[Candidate]) -> anyhow::Error {
    let kinds = match pattern.kind() {
        Some(ObjectKind::SERVICE) => "LoadBalancer Service".to_owned(),
        Some(kind) => kind.to_string(),
        None => "LoadBalancer Service, Gateway, route or Ingress".to_owned(),
    };
    let place = scope.namespace.as_ref().map(|name| format!(" in the namespace {name}"));
    let (place, suggestion) = (place.unwrap_or_default(), scope.did_you_mean(pattern, candidates));
    failure(
        format!("no {kinds} that kindlb serves{place} is named {pattern}{suggestion}"),
        format!("`kindlb status` lists them, and `kindlb doctor {pattern}` looks at the rest too"),
    )
}
