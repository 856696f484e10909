//! An object's backends: their number, and the table that `status NAME` shows.

use std::collections::BTreeSet;

use super::layout::{self, Cell, counted};
use crate::cli::output::Screen;
use crate::model::{
    BalancerReport, Owner, OwnerKind, PodsReport, PortReport, ProxiedReport, Report,
};
use crate::plan::service::Mode;

/// One backend of a balancer, healthy or not.
struct BackendRow {
    /// The port or Service whose connections the share is relative to.
    group: String,
    name: String,
    /// The backend's new and open connections, or the reason why it gets none.
    traffic: Result<(u64, u64), String>,
}

/// Returns an empty line and the table of one object's backends, if it has any.
pub fn table(report: &Report, owner: &Owner, screen: Screen) -> Option<String> {
    // One of the proxy's connections carries many requests, so a share of them would mislead.
    let (header, rows): (&[&str], _) = match report.proxied(owner) {
        Some(proxied) => {
            (&["SERVICE", "BACKEND", "CONNS", "OPEN", "HEALTH"], proxied_rows(proxied))
        }
        None => (
            &["PORT", "BACKEND", "CONNS", "SHARE", "OPEN", "HEALTH"],
            service_rows(report.balancer(owner)?),
        ),
    };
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
        let share = header.contains(&"SHARE").then_some(&share);
        let texts = [&row.group, &row.name, &new].into_iter().chain(share).chain([&open, &health]);
        texts.map(|text| Cell::from(text.as_str())).collect()
    };
    let table = layout::table(header, rows.iter().map(cells).collect(), screen);
    (!rows.is_empty()).then(|| format!("\n{table}"))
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
    let own_namespace = format!("{}/", proxied.balancer.namespace);
    let service =
        |backend: &str| backend.strip_prefix(&own_namespace).unwrap_or(backend).to_owned();
    let working = proxied.endpoints.iter().map(|endpoint| BackendRow {
        group: service(&endpoint.backend),
        name: endpoint.endpoint.clone(),
        traffic: Ok((endpoint.connections, endpoint.open)),
    });
    let failing = proxied.unavailable.iter().map(|failing| BackendRow {
        group: service(&failing.backend),
        name: "-".to_owned(),
        traffic: Err(failing.reason.clone()),
    });
    working.chain(failing).collect()
}

/// Says how many backends an object has, such as `2 of 3 pods`.
pub fn summary(report: &Report, owner: &Owner) -> String {
    match (report.proxied(owner), owner.kind) {
        (Some(ingress), OwnerKind::Ingress) => proxied_backends(ingress, "rule"),
        (Some(gateway), _) => proxied_backends(gateway, "route"),
        (None, _) => report.balancer(owner).map(service_backends).unwrap_or_default(),
    }
}

fn service_backends(service: &BalancerReport) -> String {
    let healthy = service.nodes.iter().filter(|node| node.healthy).count();
    // An endpoint of a dual-stack Service is a backend in each family.
    let in_one_family = |port: &PortReport| {
        let ipv4 = port.backends.iter().filter(|backend| backend.is_ipv4()).count();
        ipv4.max(port.backends.len() - ipv4)
    };
    let most = service.ports.iter().map(in_one_family).max().unwrap_or(0);
    match &service.pods {
        Some(PodsReport { ready, unready }) if unready.is_empty() => counted(*ready, "pod"),
        Some(PodsReport { ready, unready }) => {
            format!("{ready} of {}", counted(ready + unready.len(), "pod"))
        }
        None if service.addresses.is_empty() => String::new(),
        None if service.mode == Mode::Pod.name() => counted(most, "endpoint"),
        None if healthy == 0 && most > 0 => format!("{most} by name"),
        None => counted(healthy, "node"),
    }
}

fn proxied_backends(proxied: &ProxiedReport, noun: &str) -> String {
    // An endpoint is written with its pod first, and a pod may have several ports.
    let pods: BTreeSet<_> =
        proxied.endpoints.iter().map(|target| target.endpoint.split(' ').next()).collect();
    format!("{}, {}", counted(proxied.routes.len(), noun), counted(pods.len(), "pod"))
}
