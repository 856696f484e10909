//! The oracle: after any update, the plan equals one that is made from nothing.
//!
//! A plan also depends on its history, such as the addresses that are in use and the timers that run.
//! So the second planner is given that history, and none of the first one's results or indexes.

use super::proxied::parse_request;
use super::*;
use crate::http::{PortTable, Security};

pub const HOSTS: [&str; 6] =
    ["a.test", "www.a.test", "b.test", "x.wild.test", "y.wild.test", "none.test"];
pub const PATHS: [&str; 4] = ["/", "/a", "/a/b", "/c1"];

/// `before` has the history from before the update.
pub fn check(mut before: Planner, updated: &Planner, inputs: &Inputs<'_>) {
    let mut anew = with_history_only(updated);
    anew.update(inputs);
    let (found, expected) = (describe(updated.plan()), describe(anew.plan()));
    for (found, expected) in found.iter().zip(&expected) {
        let same = found.bytes().zip(expected.bytes()).take_while(|(a, b)| a == b).count();
        let from = found.floor_char_boundary(same.saturating_sub(120));
        assert_eq!(
            found[from..],
            expected[from..],
            "the updated plan differs from one made from nothing"
        );
    }
    assert_eq!(found.len(), expected.len());

    // The allocator must also choose as it would with all requests before it.
    before.update(inputs);
    let addresses = |planner: &Planner| {
        let balancers =
            planner.plan().balancers_on("kind").filter(|it| it.owner.kind != OwnerKind::System);
        Vec::from_iter(balancers.map(|it| (it.owner.clone(), it.addresses.clone())))
    };
    assert_eq!(addresses(updated), addresses(&before));
}

/// Returns a planner that has only this one's history, and none of its results or indexes.
pub fn with_history_only(planner: &Planner) -> Planner {
    let mut anew = Planner::with_names(planner.plan().zone.clone());
    anew.private_ports = planner.private_ports.clone();
    for (name, cluster) in &planner.clusters {
        let own = anew.clusters.entry(name.clone()).or_default();
        let ClusterPlan { id, balancers, served, .. } = cluster.plan.clone();
        own.plan = ClusterPlan { id, balancers, served, ..ClusterPlan::default() };
        own.leases = cluster.leases.clone();
        own.ingresses.ranks = cluster.ingresses.ranks.clone();
        own.ingresses.arrivals = cluster.ingresses.arrivals;
    }
    anew
}

/// Returns all that a consumer can see of a plan.
fn describe(plan: &Plan) -> Vec<String> {
    // Whatever cannot be read keeps results that a planner without them cannot have.
    let is_kept = |cluster: &ClusterPlan| {
        !cluster.has_gateway_secrets && cluster.listed.services
            || cluster.balancers.keys().any(|owner| !cluster.listed.includes(owner.kind))
    };
    let mut lines = Vec::new();
    if !plan.clusters.values().any(is_kept) {
        lines.extend([format!("{:?}", plan.zone), format!("{:?}", plan.frontends("kind"))]);
    }
    for cluster in plan.clusters.values().filter(|cluster| cluster.listed.services) {
        if is_kept(cluster) {
            let listed = cluster.served.values().filter(|it| it.owner.kind != OwnerKind::Gateway);
            let listed = listed.filter(|it| cluster.listed.includes(it.owner.kind));
            lines.extend(listed.map(|served| describe_served(served)));
            continue;
        }
        let ClusterPlan { subscriptions, unserved, upstreams, namings, absent_nodes, .. } = cluster;
        let probes = Vec::from_iter(subscriptions.probes.keys());
        lines.push(format!(
            "{probes:?} {:?} {:?}",
            subscriptions.dns_names, subscriptions.data_sources
        ));
        lines.push(format!("{upstreams:?} {:?}", cluster.routes));
        lines.push(format!("{unserved:?} {namings:?} {absent_nodes:?}"));
        let writes = cluster.gateway_updates.values().filter(|_| cluster.listed.gateways);
        lines.extend(writes.map(|it| format!("{} {:?}", it.subject, it.action)));
        lines.extend(cluster.served.values().map(|served| describe_served(served)));
        for proxied in cluster.proxied.values() {
            lines.push(format!(
                "{:?} {} {:?}",
                proxied.sockets, proxied.is_pending, proxied.problem
            ));
            lines.extend(proxied.tables.iter().flat_map(|table| describe_table(table)));
        }
    }
    lines
}

fn describe_served(served: &Served) -> String {
    let write = |update: Update| format!("{} {:?}", update.subject, update.action);
    let health = served.health(served.entry(&Provisioning::default(), None));
    let writes = Vec::from_iter(
        served.status(&Provisioning::default(), &health).updates.into_iter().map(write),
    );
    let (routes, upstreams) = (served.routes(), served.upstreams());
    let (problems, service) = (served.problems(), served.as_service());
    format!(
        "{:?} {problems:?} {routes:?} {upstreams:?} {service:?} {writes:?} {health:?}",
        served.balancer
    )
}

/// Hash maps have no order, so a table is described by what it does.
fn describe_table(table: &PortTable) -> Vec<String> {
    let mut lines =
        vec![format!("{:?} {:?} {}", table.port, table.route_names, table.awaits_secrets)];
    for host in HOSTS {
        lines.push(match table.listener(host) {
            Some(crate::http::Handling::Https(tls, _)) => format!("{host} {}", fingerprint(tls)),
            Some(crate::http::Handling::Passthrough(rules)) => {
                format!("{:?}", rules.matching(host).next())
            }
            other => format!("{host} {:?}", other.map(std::mem::discriminant)),
        });
        let security = match table.is_tls {
            true => Security::Tls { server_name: host, client_check: client_check(table, host) },
            false => Security::Plain,
        };
        for path in PATHS {
            let request = parse_request(&format!("GET http://{host}{path}"));
            lines
                .push(format!("{host}{path} {:?}", table.route(security, &request).map(|it| it.0)));
        }
    }
    lines
}

fn client_check(table: &PortTable, host: &str) -> u64 {
    match table.listener(host) {
        Some(crate::http::Handling::Https(tls, _)) => tls.client_check,
        _ => 0,
    }
}
