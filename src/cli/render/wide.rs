//! `status -o wide`: the daemon, every problem, and a table that is as wide as it needs to be.

use comfy_table::{Table, presets};

use super::layout::wrap;
use super::{backends, problems, status};
use crate::cli::entries::Entry;
use crate::cli::output::Screen;
use crate::model::text::{join, join_first, printable};
use crate::model::{NetworkReport, PortReport, Report, Scope};

const HEADER: [&str; 9] =
    ["NAME", "URL", "STATE", "ADDRESS", "PORT", "BACKENDS", "CONNECTIONS", "ALSO AT", "NAMES"];

pub fn render(report: &Report, entries: &[Entry], scope: &Scope, screen: Screen) -> String {
    let screen = Screen { width: usize::MAX, ..screen };
    let mut text = wrap(&describe_daemon(report), "", screen.width);
    for NetworkReport { name, forwarder, access, .. } in &report.networks {
        let state = match forwarder.zip(*access) {
            Some((forwarder, access)) => format!("{forwarder} forwarder, {access} access"),
            None => "starting".to_owned(),
        };
        text += &wrap(&format!("network {name}: {state}"), "", screen.width);
    }
    text += "\n";
    text += &problems::render(&problems::all(report, entries), usize::MAX, screen);
    if entries.is_empty() {
        return text + &wrap(&status::why_empty(report, scope), "", screen.width);
    }

    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(HEADER);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    for entry in entries {
        table.add_row(row(report, entry).map(or_dash));
    }
    // The table comes last, so that a script can read it to the end.
    format!("{text}{}\n", table.trim_fmt())
}

fn describe_daemon(Report { version, pid, log, flags, .. }: &Report) -> String {
    let log = log
        .as_ref()
        .map_or("in the foreground".to_owned(), |path| format!("log {}", path.display()));
    let flags = if flags.is_empty() { "no flags".to_owned() } else { flags.join(" ") };
    format!("kindlb {version}: pid {pid}, {log}, {flags}")
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".to_owned() } else { text }
}

fn row(report: &Report, entry: &Entry) -> [String; HEADER.len()] {
    let balancer = report.balancer_of(&entry.id);
    let per_port = |cell: &dyn Fn(&PortReport) -> String| {
        join(balancer.iter().flat_map(|own| &own.ports).map(|port| or_dash(cell(port))), "\n")
    };
    [
        printable(&entry.name),
        printable(&status::url_cell(entry)),
        entry.state.to_string(),
        join(balancer.iter().flat_map(|own| &own.addresses), "\n"),
        per_port(&PortReport::name),
        entry.id.owner().map(|owner| backends::summary(report, &owner)).unwrap_or_default(),
        per_port(&|port| port.connections.to_string()),
        per_port(&|port| join(port.host_ports.iter().chain(&port.portmap), ",")),
        printable(&join_first(6, balancer.iter().flat_map(|own| &own.names), ",")),
    ]
}
