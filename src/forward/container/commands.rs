//! Typed values as input for `ip` and `conntrack`, and `ip`'s output as typed values.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::Deserialize;

use crate::forward::flows::{Flow, FlowFilter, StaleFlows};
use crate::forward::routing::{self, Route, Verb};
use crate::forward::{MARK_MASK, Mark};
use crate::model::{Family, Front, Port};

/// A line for `ip -batch`, which takes only one family at a time.
pub type IpCommand = (Family, String);

pub fn change(verb: Verb, route: &Route) -> IpCommand {
    let word = match (verb, route) {
        (Verb::Add, Route::Policy { .. }) => " add ",
        (Verb::Add, _) => " replace ",
        (Verb::Remove, _) => " delete ",
    };
    (route.family(), route.to_string().replacen(' ', word, 1))
}

/// Tells whether a line of `ip -batch` output only says that there was nothing to do.
pub fn is_harmless(line: &str) -> bool {
    let nothing_to_do = [
        "File exists",
        "No such process",
        "No such file",
        "Command failed",
        "table does not exist",
    ];
    line.trim().is_empty() || nothing_to_do.iter().any(|words| line.contains(words))
}

/// Adds an address temporarily. Setting a link's MAC, even to its current value, then makes the kernel
/// announce the address.
pub fn add_temporary(interface: &str, address: IpAddr) -> IpCommand {
    let family = Family::of(address);
    // The address is deprecated, so that meanwhile it is not picked as the source for masquerading.
    let flags = family.either("", " nodad noprefixroute preferred_lft 0");
    (family, format!("address replace {} dev {interface}{flags}", IpNet::from(address)))
}

pub fn remove_temporary(interface: &str, address: IpAddr) -> Vec<IpCommand> {
    let delete = format!("address delete {} dev {interface}", IpNet::from(address));
    let mut commands = vec![(Family::of(address), delete)];
    if address.is_ipv6() {
        // The deletion can take the proxy entry's multicast membership with it.
        let proxy = Route::Neighbour { address, interface: interface.to_owned() };
        commands.extend([change(Verb::Remove, &proxy), change(Verb::Add, &proxy)]);
    }
    commands
}

/// Returns one line of arguments for `conntrack -D`.
pub fn selector(StaleFlows { front, filter }: &StaleFlows) -> String {
    let answered_by = |server: SocketAddr| {
        format!(" --reply-src {} --reply-port-src {}", server.ip(), server.port())
    };
    let marked = |bits: u32| format!(" --mark {bits}/{MARK_MASK}");
    let narrowed = match *filter {
        FlowFilter::All => String::new(),
        FlowFilter::Untouched => answered_by(front.socket()) + &marked(0),
        FlowFilter::Backend(backend) => answered_by(backend),
        FlowFilter::Mark(mark) => marked(mark.bits()),
    };
    let (family, port) = (front.family().either("ipv4", "ipv6"), front.port);
    format!(
        "-f {family} -p {} --orig-dst {} --orig-port-dst {}{narrowed}\n",
        port.protocol, front.address, port.number
    )
}

/// Returns a grep pattern per line that selects flows to the fronts' addresses from `conntrack -L`.
pub fn destinations(flows: &[StaleFlows]) -> String {
    let addresses: BTreeSet<IpAddr> = flows.iter().map(|stale| stale.front.address).collect();
    addresses.iter().map(|address| format!(" dst={address} \n")).collect()
}

/// Reads lines of `COUNT PROTOCOL ADDRESS PORT SERVER PORT MARK`.
pub fn parse_flows(text: &str) -> impl Iterator<Item = (Flow, u64)> {
    text.lines().filter_map(|line| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [count, protocol, address, port, server, server_port, mark] = words[..] else {
            return None;
        };
        let port = Port { number: port.parse().ok()?, protocol: protocol.parse().ok()? };
        let flow = Flow {
            front: Front { address: address.parse().ok()?, port },
            server: SocketAddr::new(server.parse().ok()?, server_port.parse().ok()?),
            mark: Mark::of_bits(mark.parse().ok()?),
        };
        Some((flow, count.parse().ok()?))
    })
}

#[derive(Deserialize)]
struct Listed {
    dst: String,
    dev: Option<String>,
    protocol: Option<String>,
    table: Option<String>,
    gateway: Option<IpAddr>,
    prefsrc: Option<IpAddr>,
}

/// Reads `ip -N -json route`. Each proxy neighbour and policy rule is implied by a route, because
/// it is removed along with that route.
pub fn parse_routes(json: &str) -> Result<BTreeSet<Route>> {
    let listed: Vec<Listed> =
        serde_json::from_str(json).context("cannot read the container's routes")?;
    let mut routes = BTreeSet::new();
    let ours = Some(routing::PROTOCOL.to_string());
    for route in listed.into_iter().filter(|route| route.protocol == ours) {
        let table = route.table.and_then(|table| table.parse().ok());
        let range = route.dst.parse().or_else(|_| route.dst.parse::<IpAddr>().map(IpNet::from));
        let (Ok(range), Some(interface), Some(table)) = (range, route.dev, table) else {
            continue;
        };
        let address = range.addr();
        let (family, mark) = (Family::of(address), routing::mark_of(table));
        routes.extend((table != routing::LOCAL_TABLE).then_some(Route::Policy { family, mark }));
        if let Some((node, mark)) = route.gateway.zip(mark) {
            routes.insert(Route::Via { range, mark, node, interface });
        } else {
            if address.is_ipv6() {
                routes.insert(Route::Neighbour { address, interface: interface.clone() });
            }
            routes.insert(Route::Local { address, table, interface, source: route.prefsrc });
        }
    }
    Ok(routes)
}
