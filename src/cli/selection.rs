//! Narrows a report to the clusters or the one object that a command names.

use anyhow::Result;

use crate::error::failure;
use crate::model::text::{join, join_first};
use crate::model::{NamePattern, Owner, OwnerKind, Report, UnservedReport};

/// Keeps everything if `clusters` is empty.
pub fn keep_clusters(report: &mut Report, clusters: &[String]) -> Result<()> {
    if clusters.is_empty() {
        return Ok(());
    }
    if let Some(name) = clusters.iter().find(|name| report.cluster(name).is_none()) {
        return Err(match report.why_unserved(name) {
            Some(reason) => failure(
                format!("the cluster {name} is not served: {reason}"),
                format!("add it with `kindlb start --cluster {name}`"),
            ),
            None => failure(
                format!("there is no cluster {name}"),
                "name it as `kind get clusters` does, without the kind- of its context",
            ),
        });
    }
    report.clusters.retain(|cluster| clusters.contains(&cluster.name));
    report
        .networks
        .retain(|network| report.clusters.iter().any(|cluster| cluster.network == network.name));
    report.unserved.retain(|object| clusters.contains(&object.cluster));
    retain(report, |owner| clusters.iter().any(|name| **name == *owner.cluster));
    Ok(())
}

pub fn keep_one(report: &mut Report, owner: &Owner) -> Result<()> {
    keep_clusters(report, &[owner.cluster.to_string()])?;
    report.unserved.clear();
    retain(report, |other| other == *owner);
    Ok(())
}

fn retain(report: &mut Report, is_wanted: impl Fn(Owner) -> bool) {
    report.services.retain(|service| is_wanted(service.owner(OwnerKind::Service)));
    report.gateways.retain(|gateway| is_wanted(gateway.balancer.owner(OwnerKind::Gateway)));
    report.ingresses.retain(|ingress| is_wanted(ingress.balancer.owner(OwnerKind::Ingress)));
}

/// Returns the objects that match the pattern. Served objects take precedence over unserved ones.
pub fn candidates(report: &Report, pattern: &NamePattern) -> Vec<Owner> {
    let served = report.balancers().map(|(owner, _)| owner);
    let all = served.chain(report.unserved.iter().filter_map(UnservedReport::owner));
    let mut found = pattern.select(all.collect());
    if found.iter().any(|owner| report.balancer(owner).is_some()) {
        found.retain(|owner| report.balancer(owner).is_some());
    }
    found
}

/// Returns the one served object that the name means.
pub fn find(report: &Report, pattern: &NamePattern) -> Result<Owner> {
    let owner = match &candidates(report, pattern)[..] {
        [] => return Err(not_found(report, pattern)),
        [owner] => owner.clone(),
        several => {
            let names = join(several.iter().map(Owner::full_name), " or ");
            return Err(failure(format!("{pattern} could be {names}"), "name one of them in full"));
        }
    };
    match report.unserved.iter().find(|object| object.owner().as_ref() == Some(&owner)) {
        Some(unserved) => Err(failure(format!("{owner} is not served: {}", unserved.reason), "")),
        None => Ok(owner),
    }
}

fn not_found(report: &Report, pattern: &NamePattern) -> anyhow::Error {
    let names = join_first(8, report.balancers().map(|(owner, _)| owner.full_name()), ", ");
    let others = if names.is_empty() { String::new() } else { format!("kindlb serves {names}; ") };
    failure(
        format!(
            "no LoadBalancer Service, Gateway or Ingress that kindlb serves is named {pattern}"
        ),
        format!("{others}`kindlb doctor {pattern}` looks at the rest too"),
    )
}
