//! The table that `status NAME` adds.

use super::table;
use crate::model::text::printable;
use crate::model::{BalancerReport, Owner, ProxiedReport, Report};
use crate::plan::service::Mode;

/// One backend of a balancer, healthy or not.
struct BackendRow {
    /// The port or Service whose connections the share is relative to.
    group: String,
    name: String,
    /// The backend's new and open connections, or the reason why it gets none.
    traffic: Result<(u64, u64), String>,
}

/// Returns the table of one object's backends, with the health and the share of each.
pub fn backends(report: &Report, owner: &Owner) -> String {
    let (group, rows) = match report.proxied(owner) {
        Some(proxied) => ("SERVICE", Some(proxied_rows(proxied))),
        None => ("PORT", report.balancer(owner).map(service_rows)),
    };
    let Some(rows) = rows.filter(|rows| !rows.is_empty()) else { return String::new() };
    let cells = |row: &BackendRow| {
        let group = rows.iter().filter(|other| other.group == row.group);
        let total: u64 = group.flat_map(|member| &member.traffic).map(|(new, _)| new).sum();
        let [new, share, open, health] = match &row.traffic {
            Ok((new, open)) => {
                let share = (new * 100 + total / 2).checked_div(total);
                let share = share.map_or("-".to_owned(), |share| format!("{share}%"));
                [new.to_string(), share, open.to_string(), "healthy".to_owned()]
            }
            Err(why) => ["-", "-", "-", why].map(str::to_owned),
        };
        [&row.group, &row.name, &new, &share, &open, &health].map(|cell| printable(cell))
    };
    let header = [group, "BACKEND", "CONNECTIONS", "SHARE", "OPEN", "HEALTH"];
    table(&header, rows.iter().map(cells).collect())
}

fn service_rows(service: &BalancerReport) -> Vec<BackendRow> {
    let mut rows = Vec::new();
    for port in &service.ports {
        for backend in &port.per_backend {
            let address = backend.address;
            let name = backend.pod.as_ref().or(backend.node.as_ref());
            rows.push(BackendRow {
                group: port.name(),
                name: name.map_or(address.to_string(), |name| format!("{name} ({address})")),
                traffic: port.problem.clone().map_or(Ok((backend.connections, backend.open)), Err),
            });
        }
    }
    let unused = |name: &String, why: &str| BackendRow {
        group: "-".to_owned(),
        name: name.clone(),
        traffic: Err(why.to_owned()),
    };
    // In pod mode nodes are not backends, so a node without a pod is not a problem.
    let nodes = service.nodes.iter().filter(|_| service.mode != Mode::Pod.name());
    rows.extend(nodes.filter_map(|node| Some(unused(&node.name, node.reason.as_ref()?))));
    let unready = service.pods.iter().flat_map(|pods| &pods.unready);
    rows.extend(unready.map(|pod| unused(pod, "the pod is not ready")));
    rows
}

fn proxied_rows(proxied: &ProxiedReport) -> Vec<BackendRow> {
    let working = proxied.endpoints.iter().map(|endpoint| BackendRow {
        group: endpoint.backend.clone(),
        name: endpoint.endpoint.clone(),
        traffic: Ok((endpoint.connections, endpoint.open)),
    });
    let failing = proxied.unavailable.iter().map(|failing| BackendRow {
        group: failing.backend.clone(),
        name: "-".to_owned(),
        traffic: Err(failing.reason.clone()),
    });
    working.chain(failing).collect()
}
