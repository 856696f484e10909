//! The annotation `kindlb.dev/portmaps`, which says where each port answers on this machine.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use crate::model::text::{entries, join, shorten};
use crate::model::{Family, Port};

pub fn format_portmaps(portmaps: &BTreeMap<Port, SocketAddr>) -> Option<String> {
    (!portmaps.is_empty())
        .then(|| join(portmaps.iter().map(|(port, portmap)| format!("{port}={portmap}")), ","))
}

/// Whoever can edit a Service can write this annotation, so only loopback targets are accepted.
pub fn parse_portmaps(annotation: &str) -> Result<BTreeMap<Port, SocketAddr>, String> {
    let parse = |entry: &str| {
        let (port, portmap) = entry.split_once('=')?;
        let portmap = portmap.trim().parse::<SocketAddr>().ok()?;
        (portmap.ip() == Family::of(portmap.ip()).loopback())
            .then_some((port.parse().ok()?, portmap))
    };
    let cause =
        |entry: &str| format!("{:?} is not PORT/PROTOCOL=LOOPBACK:PORT", shorten(entry, 80));
    entries(annotation).map(|entry| parse(entry).ok_or_else(|| cause(entry))).collect()
}
