//! Finds what a name means in a report, and narrows a report to what a command asks about.

use anyhow::Result;

use crate::error::failure;
use crate::model::text::{did_you_mean, join, join_first};
use crate::model::{
    Candidate, NamePattern, ObjectId, ObjectKind, OwnerKind, Report, Scope, Selection,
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
    report.faults.retain(|fault| fault.target().is_some_and(|id| is_wanted(&id)));
    report.unserved.retain(|object| object.owner().is_none_or(|owner| is_wanted(&owner.into())));
}

/// Returns what the name means: one object, or all that share a host. Fails if kindlb serves none of them.
pub fn find(report: &Report, scope: &Scope, pattern: &NamePattern) -> Result<Selection> {
    check_clusters(report, scope)?;
    let candidates = report.candidates();
    let found = scope.select(pattern, &candidates);
    if found.objects.is_empty() {
        return Err(not_found(scope, pattern, &candidates));
    }
    if found.is_ambiguous() {
        let names = join_first(8, &found.objects, " or ");
        let help = "name one of them in full, or add -n or --context";
        return Err(failure(format!("{pattern} could be {names}"), help));
    }
    let why_unserved = |id: &ObjectId| {
        let owner = id.owner()?;
        let unserved = report.unserved.iter().find(|own| own.owner().as_ref() == Some(&owner))?;
        Some(format!("{id} is not served: {}", unserved.reason))
    };
    match found.objects.iter().map(why_unserved).collect::<Option<Vec<_>>>() {
        Some(causes) => Err(failure(join_first(1, causes, ""), "")),
        None => Ok(found),
    }
}

/// Tells whether the name fits several objects, which no amount of waiting changes.
pub fn is_ambiguous(report: &Report, scope: &Scope, pattern: &NamePattern) -> bool {
    scope.select(pattern, &report.candidates()).is_ambiguous()
}

/// Returns where `wait` and `url` look for a name.
pub fn scope_for_waiting(report: &Report, scope: &Scope, pattern: &NamePattern) -> Scope {
    scope.for_waiting(pattern, report.clusters.iter().map(|cluster| cluster.name.as_str()))
}

fn not_found(scope: &Scope, pattern: &NamePattern, candidates: &[Candidate]) -> anyhow::Error {
    let kinds = match pattern.kind() {
        Some(ObjectKind::SERVICE) => "LoadBalancer Service".to_owned(),
        Some(kind) => kind.to_string(),
        None => "LoadBalancer Service, Gateway, route or Ingress".to_owned(),
    };
    let mut place = scope.place();
    if !candidates.iter().all(|candidate| scope.has_cluster(&candidate.id.cluster)) {
        place += &format!(" in the cluster {}", join(&scope.clusters, " or "));
    }
    let suggestion = scope.did_you_mean(pattern, candidates);
    failure(
        format!("no {kinds} that kindlb serves{place} is named {pattern}{suggestion}"),
        format!("`kindlb status` lists them, and `kindlb doctor {pattern}` looks at the rest too"),
    )
}
