//! Reports and diagnoses as text for a terminal.

mod backends;

use std::collections::BTreeSet;
use std::fmt::Write;

use comfy_table::{Table, presets};

pub use self::backends::backends;
use super::output::{CYAN, DIM, GREEN, RED, YELLOW, paint};
use crate::doctor::{Check, Diagnosis, Status};
use crate::model::text::{join, join_first, printable};
use crate::model::{
    BalancerReport, PodsReport, PortReport, ProxiedReport, Report, UnservedReport, WarningReport,
};
use crate::plan::service::Mode;

pub fn status(report: &Report) -> String {
    let mut text = String::new();
    let mut line = |line: String| _ = writeln!(text, "{}", printable(&line));
    line(describe_daemon(report));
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
    for cluster in &report.clusters {
        cluster
            .warnings
            .iter()
            .for_each(|warning| line(format!("cluster {}: {warning}", cluster.name)));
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

    let mut header = vec!["CLUSTER", "NAME", "ADDRESS", "PORT", "BACKENDS", "CONNECTIONS", "STATE"];
    let mut ports = report.balancers().flat_map(|(_, balancer)| &balancer.ports);
    if ports.any(|port| port.portmap.is_some() || !port.host_ports.is_empty()) {
        header.push("ALSO AT");
    }
    let mut rows = Vec::new();
    rows.extend(report.services.iter().map(|service| row("", service, service_backends(service))));
    for (prefix, noun, all) in
        [("gateway/", "route", &report.gateways), ("ingress/", "rule", &report.ingresses)]
    {
        rows.extend(
            all.iter()
                .map(|proxied| row(prefix, &proxied.balancer, proxied_backends(proxied, noun))),
        );
    }
    // The table comes last, so that a script can read it to the end.
    text.extend(report.balancers().flat_map(|(_, balancer)| remarks(balancer)));
    text + &table(&header, rows)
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

/// Returns a line for each name, condition and warning, which the table has no column for.
fn remarks(service: &BalancerReport) -> Vec<String> {
    let condition = service.message.as_ref().or(service.note.as_ref());
    let is_distinct =
        |warning: &&WarningReport| condition.is_none_or(|text| !text.contains(&warning.message));
    let warnings = service
        .warnings
        .iter()
        .filter(is_distinct)
        .map(|warning| format!("{}: {}", warning.reason, warning.message));
    let subject = format!("{}/{}/{}", service.cluster, service.namespace, service.name);
    let line = |remark: String| printable(&format!("{subject}: {remark}")) + "\n";
    let names = (!service.names.is_empty())
        .then(|| format!("named {}", join_first(6, &service.names, ", ")));
    names.into_iter().chain(condition.cloned()).chain(warnings).map(line).collect()
}

/// `kind` is a prefix for the name, such as `gateway/`.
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
        if service.reachable {
            "Reachable".to_owned()
        } else {
            printable(service.reason.as_deref().unwrap_or("Unknown"))
        },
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

pub fn diagnosis(diagnosis: &Diagnosis, colour: bool) -> String {
    let mut text = String::new();
    for Check { hop, subject, finding } in &diagnosis.checks {
        let label = match finding.status {
            Status::Ok if finding.warning => paint("warn", YELLOW, colour),
            Status::Ok => paint("ok  ", GREEN, colour),
            Status::Skipped => paint("skip", DIM, colour),
            Status::Failed => paint("FAIL", RED, colour),
        };
        let subject = if subject.is_empty() { String::new() } else { format!("{subject}: ") };
        _ = writeln!(
            text,
            "{label}  {hop:<10}  {}",
            printable(&format!("{subject}{}", finding.detail))
        );
        if let Some(help) = &finding.help {
            _ = writeln!(text, "      {}       {}", paint("help:", CYAN, colour), printable(help));
        }
    }
    text
}
