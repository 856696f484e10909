//! What `status NAME` adds: an object's addresses, ports, names, routes and backends.

use super::backends;
use super::layout::{wrap, wrap_after};
use crate::cli::entries::Entry;
use crate::cli::output::Screen;
use crate::model::text::{join, join_first};
use crate::model::{Owner, OwnerKind, PortReport, Report};

const LABEL_WIDTH: usize = 11;
/// A Gateway may have thousands of routes and names.
const MOST_ITEMS: usize = 12;

pub fn render(report: &Report, entries: &[Entry], screen: Screen) -> String {
    let mut text = String::new();
    for entry in entries {
        text.push('\n');
        if entries.len() > 1 {
            text += &wrap(&entry.name, "", screen.width);
        }
        let owner = entry.id.owner();
        let facts = match &owner {
            Some(owner) => of_balancer(report, owner, screen),
            None => of_route(report, entry),
        };
        for (label, value) in facts.into_iter().filter(|(_, value)| !value.is_empty()) {
            let label = format!("{:LABEL_WIDTH$}", format!("{label}:"));
            text += &wrap_after(&label, &value, &" ".repeat(LABEL_WIDTH), screen.width);
        }
        text.extend(owner.and_then(|owner| backends::table(report, &owner, screen)));
    }
    text
}

fn of_route(report: &Report, entry: &Entry) -> Vec<(&'static str, String)> {
    let route = report.routes.iter().filter(|route| route.id().as_ref() == Some(&entry.id));
    let gateways = join(route.flat_map(|route| &route.gateways), ", ");
    vec![("Gateways", if gateways.is_empty() { "none".to_owned() } else { gateways })]
}

fn of_balancer(report: &Report, owner: &Owner, screen: Screen) -> Vec<(&'static str, String)> {
    let Some(balancer) = report.balancer(owner) else { return Vec::new() };
    let most = if screen.width == usize::MAX { usize::MAX } else { MOST_ITEMS };
    let port = |port: &PortReport| match join(port.host_ports.iter().chain(&port.portmap), " and ")
    {
        none if none.is_empty() => port.name(),
        others => format!("{} (also at {others})", port.name()),
    };
    let routes = report.proxied(owner).into_iter().flat_map(|proxied| &proxied.routes);
    let mode = if owner.kind == OwnerKind::Service { balancer.mode.as_str() } else { "" };
    vec![
        ("Addresses", join(&balancer.addresses, ", ")),
        ("Ports", join(balancer.ports.iter().map(port), ", ")),
        ("Mode", mode.to_owned()),
        ("Names", join_first(most, &balancer.names, ", ")),
        (
            if owner.kind == OwnerKind::Ingress { "Rules" } else { "Routes" },
            join_first(most, routes, ", "),
        ),
        ("Backends", backends::summary(report, owner)),
    ]
}
