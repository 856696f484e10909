//! The names for a daemon's plan. They are resolved together, as the hosts file is written, but only
//! after an edit that changes a claim.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::resolve::{Claim, NameSettings, Naming};
use crate::model::{OrdMap, Owner, Zone, ZoneEntry, changes};
use crate::plan::inputs::{Inputs, Phase};
use crate::plan::output::{ClusterPlan, Plan};
use crate::plan::served::Served;

pub fn claims_differ(old: &ClusterPlan, new: &ClusterPlan) -> bool {
    changes(&old.served, &new.served)
        .any(|(_, old, new)| old.zip(new).is_none_or(|(old, new)| !has_same_claims(old, new)))
}

fn has_same_claims(old: &Served, new: &Served) -> bool {
    let are_routes_alike = old.as_gateway().zip(new.as_gateway()).is_none_or(|(old, new)| {
        changes(&old.routes, &new.routes).all(|(_, old, new)| {
            old.iter().flat_map(|old| &old.names).eq(new.iter().flat_map(|new| &new.names))
        })
    });
    old.balancer.addresses == new.balancer.addresses && old.names == new.names && are_routes_alike
}

/// `is_local_only` says that only host ports and portmaps answer on this machine.
fn claims_of(served: &Arc<Served>, is_local_only: bool) -> Vec<Claim> {
    let for_pods = served.balancer.addresses.clone();
    let for_machine = match &for_pods[..] {
        [_, ..] if is_local_only => vec![Ipv4Addr::LOCALHOST.into()],
        own => own.to_vec(),
    };
    let routes = served.as_gateway().into_iter().flat_map(|gateway| gateway.routes.values());
    let names = served.names.iter().chain(routes.flat_map(|route| &route.names));
    Claim::all(&served.owner, &ZoneEntry { for_machine, for_pods }, names.cloned())
}

/// Returns the names, and for each cluster what has become of its claims.
pub fn resolve_plan(
    settings: &NameSettings,
    plan: &Plan,
    inputs: &Inputs<'_>,
) -> (Zone, BTreeMap<String, OrdMap<Owner, Naming>>) {
    let mut claims = Vec::new();
    for cluster in plan.clusters.values() {
        let is_local_only = inputs.forwarding_of(&cluster.network).is_local_only;
        claims.extend(cluster.served.values().flat_map(|served| claims_of(served, is_local_only)));
    }
    let claimed: HashSet<IpAddr> =
        claims.iter().flat_map(|claim| claim.entry.for_machine.clone()).collect();
    let (mut zone, namings) = settings.resolve(claims, &plan.zone);

    // A balancer that was adopted from a kernel keeps its names until its object has been read.
    let unread = plan.clusters.values().flat_map(|cluster| {
        cluster.balancers.values().filter(|balancer| !cluster.listed.includes(balancer.owner.kind))
    });
    let unread: HashSet<&IpAddr> = unread
        .flat_map(|balancer| &balancer.addresses)
        .filter(|own| !claimed.contains(own))
        .collect();
    // What a forwarder container serves is not known before it has been opened.
    let is_opening = inputs.forwarding.values().any(|network| network.phase == Phase::Opening);
    let is_kept = |address: &IpAddr| match address.is_loopback() {
        true => is_opening || !unread.is_empty(),
        false => unread.contains(address) || (is_opening && !claimed.contains(address)),
    };
    for (name, entry) in plan.zone.iter() {
        if entry.for_machine.iter().all(is_kept) {
            zone.entry(name.clone()).or_insert_with(|| entry.clone());
        }
    }
    let mut by_cluster: BTreeMap<String, OrdMap<Owner, Naming>> = BTreeMap::new();
    for (owner, naming) in namings {
        by_cluster.entry(owner.cluster.to_string()).or_default().insert(owner, naming);
    }
    (zone, by_cluster)
}
