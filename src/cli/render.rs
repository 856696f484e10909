//! Reports and diagnoses as text for a terminal.

use std::fmt::Write;

use comfy_table::{Table, presets};

use super::logging::paint;
use crate::doctor::{Check, Diagnosis, Status};
use crate::model::text::{join, join_first, printable};
use crate::model::{
    BalancerReport, PortReport, ProxiedReport, Report, UnservedReport, WarningReport,
};
use crate::plan::service::Mode;

pub fn status(report: &Report) -> String {
    let mut text = String::new();
    let mut line = |line: String| _ = writeln!(text, "{}", printable(&line));
    for network in &report.networks {
        let mode = network
            .forwarder
            .zip(network.access)
            .map(|(forwarder, access)| format!("{forwarder} forwarder, {access} access"));
        line(network.error.clone().unwrap_or_else(|| {
            format!("network {}: {}", network.name, mode.as_deref().unwrap_or("starting"))
        }));
    }
    for cluster in report.clusters.iter().filter(|cluster| !cluster.connected) {
        line(format!(
            "cluster {}: {}",
            cluster.name,
            cluster.error.as_deref().unwrap_or("connecting")
        ));
    }
    for UnservedReport { cluster, kind, namespace, name, reason } in &report.unserved {
        let what = if kind.as_deref() == Some("Ingress") { "the Ingress is " } else { "" };
        match namespace.as_ref().zip(name.as_ref()) {
            Some((namespace, name)) => {
                line(format!("{cluster}/{namespace}/{name}: {what}not served: {reason}"))
            }
            None => line(format!("cluster {cluster}: not served: {reason}")),
        }
    }
    if report.services.is_empty() && report.gateways.is_empty() && report.ingresses.is_empty() {
        match (report.unserved.is_empty(), report.clusters.is_empty()) {
            (true, true) => line("no kind cluster yet".to_owned()),
            (true, false) => line("no LoadBalancer Service yet".to_owned()),
            (false, _) => line("no Service is being served".to_owned()),
        }
        return text;
    }

    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header([
        "CLUSTER",
        "SERVICE",
        "ADDRESS",
        "PORT",
        "BACKENDS",
        "CONNECTIONS",
        "LOCAL",
        "STATE",
    ]);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    for service in &report.services {
        table.add_row(row("", service, backends(service)));
    }
    for ProxiedReport { balancer, routes, .. } in &report.gateways {
        table.add_row(row("gateway/", balancer, counted(routes.len(), "route")));
    }
    for ProxiedReport { balancer, routes, .. } in &report.ingresses {
        table.add_row(row("ingress/", balancer, counted(routes.len(), "rule")));
    }
    // The table comes last, so that a script can read it to the end.
    let proxied = report.gateways.iter().chain(&report.ingresses).map(|it| &it.balancer);
    text.extend(report.services.iter().chain(proxied).flat_map(remarks));
    text + "\n" + &table.trim_fmt() + "\n"
}

/// Returns a line for each thing that the table has no room for.
fn remarks(service: &BalancerReport) -> Vec<String> {
    let condition = service.message.as_ref().or(service.note.as_ref());
    let is_news =
        |warning: &&WarningReport| condition.is_none_or(|it| !it.contains(&warning.message));
    let warnings =
        service.warnings.iter().filter(is_news).map(|it| format!("{}: {}", it.reason, it.message));
    let subject = format!("{}/{}/{}", service.cluster, service.namespace, service.name);
    let line = |remark: String| printable(&format!("{subject}: {remark}")) + "\n";
    let names = (!service.names.is_empty())
        .then(|| format!("named {}", join_first(6, &service.names, ", ")));
    names.into_iter().chain(condition.cloned()).chain(warnings).map(line).collect()
}

/// `kind` stands before the name.
fn row(kind: &str, service: &BalancerReport, backends: String) -> [String; 8] {
    let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
    let per_port = |cell: &dyn Fn(&PortReport) -> String| {
        or_dash(join(service.ports.iter().map(|port| or_dash(cell(port))), "\n"))
    };

    [
        printable(&service.cluster),
        printable(&format!("{kind}{}/{}", service.namespace, service.name)),
        if service.addresses.is_empty() {
            "<pending>".to_owned()
        } else {
            join(&service.addresses, "\n")
        },
        per_port(&|port| format!("{}/{}", port.port, port.protocol)),
        backends,
        per_port(&|port| port.connections.to_string()),
        per_port(&|port| join(port.host_ports.iter().chain(&port.portmap), ",")),
        if service.reachable {
            "Reachable".to_owned()
        } else {
            printable(service.reason.as_deref().unwrap_or("Unknown"))
        },
    ]
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn backends(service: &BalancerReport) -> String {
    let healthy = service.nodes.iter().filter(|node| node.healthy).count();
    // A pod of a dual-stack Service is a backend in each family.
    let in_one_family = |port: &PortReport| {
        let ipv4 = port.backends.iter().filter(|backend| backend.is_ipv4()).count();
        ipv4.max(port.backends.len() - ipv4)
    };
    match service.ports.iter().map(|port| port.backends.len()).max() {
        _ if service.addresses.is_empty() => "-".to_owned(),
        _ if service.mode == Mode::Pod.name() => {
            counted(service.ports.iter().map(in_one_family).max().unwrap_or(0), "pod")
        }
        Some(named @ 1..) if healthy == 0 => format!("{named} by name"),
        _ => counted(healthy, "node"),
    }
}

pub fn diagnosis(diagnosis: &Diagnosis, colour: bool) -> String {
    let mut text = String::new();
    for Check { hop, subject, finding } in &diagnosis.checks {
        let label = match finding.status {
            Status::Ok if finding.warning => paint("warn", 33, colour),
            Status::Ok => paint("ok  ", 32, colour),
            Status::Skipped => paint("skip", 2, colour),
            Status::Failed => paint("FAIL", 31, colour),
        };
        let subject = if subject.is_empty() { String::new() } else { format!("{subject}: ") };
        _ = writeln!(
            text,
            "{label}  {hop:<10}  {}",
            printable(&format!("{subject}{}", finding.detail))
        );
        if let Some(help) = &finding.help {
            _ = writeln!(text, "      {}       {}", paint("help:", 36, colour), printable(help));
        }
    }
    text
}
