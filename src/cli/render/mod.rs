//! Reports and diagnoses as text for a terminal.

mod backends;
mod diagnosis;

use std::collections::BTreeSet;

use comfy_table::{Table, presets};

pub use self::backends::backends;
pub use self::diagnosis::{Hops, diagnosis};
use crate::model::text::{join, join_first, printable};
use crate::model::{
    BalancerReport, ClusterReport, NetworkReport, OwnerKind, PodsReport, PortReport, ProxiedReport,
    Report, WarningReport,
};
use crate::plan::service::Mode;

pub fn status(report: &Report) -> String {
    let text: String = preamble(report).iter().map(|line| printable(line) + "\n").collect();
    if report.balancers().next().is_none() {
        let why_empty = match (report.unserved.is_empty(), report.clusters.is_empty()) {
            (true, true) => "no kind cluster yet",
            (true, false) => "no LoadBalancer Service yet",
            (false, _) => "no Service is being served",
        };
        return format!("{text}{why_empty}\n");
    }

    let mut header = vec!["CLUSTER", "NAME", "ADDRESS", "PORT", "BACKENDS", "CONNECTIONS", "STATE"];
    let mut ports = report.balancers().flat_map(|(_, balancer)| &balancer.ports);
    if ports.any(|port| port.portmap.is_some() || !port.host_ports.is_empty()) {
        header.push("ALSO AT");
    }
    let mut rows = Vec::new();
    for service in &report.services {
        rows.push(row("", service, service_backends(service)));
    }
    for gateway in &report.gateways {
        rows.push(row("gateway/", &gateway.balancer, proxied_backends(gateway, "route")));
    }
    for ingress in &report.ingresses {
        rows.push(row("ingress/", &ingress.balancer, proxied_backends(ingress, "rule")));
    }
    // The table comes last, so that a script can read it to the end.
    text + &table(&header, rows)
}

/// Returns a line for each fact that the table has no column for.
fn preamble(report: &Report) -> Vec<String> {
    let mut lines = vec![describe_daemon(report)];
    for NetworkReport { name, forwarder, access, error, .. } in &report.networks {
        lines.push(match (error, forwarder.zip(*access)) {
            (Some(error), _) => error.clone(),
            (None, Some((forwarder, access))) => {
                format!("network {name}: {forwarder} forwarder, {access} access")
            }
            (None, None) => format!("network {name}: starting"),
        });
    }
    for ClusterReport { name, error, .. } in report.clusters.iter().filter(|own| !own.connected) {
        lines.push(format!("cluster {name}: {}", error.as_deref().unwrap_or("connecting")));
    }
    for ClusterReport { name, warnings, .. } in &report.clusters {
        lines.extend(warnings.iter().map(|warning| format!("cluster {name}: {warning}")));
    }
    for unserved in &report.unserved {
        let subject = match unserved.owner() {
            Some(owner) if owner.kind == OwnerKind::Ingress => format!("{owner}: the Ingress is"),
            Some(owner) => format!("{owner}:"),
            None => format!("cluster {}:", unserved.cluster),
        };
        lines.push(format!("{subject} not served: {}", unserved.reason));
    }
    for (owner, balancer) in report.balancers() {
        lines.extend(remarks(balancer).iter().map(|remark| format!("{owner}: {remark}")));
    }
    lines
}

fn describe_daemon(Report { version, pid, log, flags, .. }: &Report) -> String {
    let log = log
        .as_ref()
        .map_or("in the foreground".to_owned(), |path| format!("log {}", path.display()));
    let flags = if flags.is_empty() { "no flags".to_owned() } else { flags.join(" ") };
    format!("kindlb {version}: pid {pid}, {log}, {flags}")
}

/// Cells for which the header has no column are left out.
fn table<const N: usize>(header: &[&str], rows: Vec<[String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    for row in rows {
        table.add_row(&row[..header.len()]);
    }
    format!("\n{}\n", table.trim_fmt())
}

fn remarks(balancer: &BalancerReport) -> Vec<String> {
    let mut remarks = Vec::new();
    if !balancer.names.is_empty() {
        remarks.push(format!("named {}", join_first(6, &balancer.names, ", ")));
    }
    let condition = balancer.message.as_ref().or(balancer.note.as_ref());
    remarks.extend(condition.cloned());
    for WarningReport { reason, message } in &balancer.warnings {
        if condition.is_none_or(|text| !text.contains(message)) {
            remarks.push(format!("{reason}: {message}"));
        }
    }
    remarks
}

/// `kind` is a prefix for the name, such as `gateway/`.
fn row(kind: &str, service: &BalancerReport, backends: String) -> [String; 8] {
    let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
    let per_port = |cell: &dyn Fn(&PortReport) -> String| {
        or_dash(join(service.ports.iter().map(|port| or_dash(cell(port))), "\n"))
    };
    let addresses = join(&service.addresses, "\n");
    let problem = service.reason.as_deref().unwrap_or("Unknown");
    [
        printable(&service.cluster),
        printable(&format!("{kind}{}/{}", service.namespace, service.name)),
        if addresses.is_empty() { "<pending>".to_owned() } else { addresses },
        per_port(&PortReport::name),
        backends,
        per_port(&|port| port.connections.to_string()),
        printable(if service.reachable { "Reachable" } else { problem }),
        per_port(&|port| join(port.host_ports.iter().chain(&port.portmap), ",")),
    ]
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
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
        None if service.addresses.is_empty() => "-".to_owned(),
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
