//! What users write on a Service, read as people type it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use clap::ValueEnum;
use ipnet::IpNet;
use itertools::Itertools;

use super::Mode;
use crate::model::text::{entries, is_not};
use crate::model::{
    Family, HostPort, METALLB_PREFIXES, Problem, Protocol, ProxyProtocol, Reason, SOURCE_RANGES,
    Service, ServicePort, Sources, clouds_proxy_protocol, foreign_annotation,
    is_about_proxy_protocol, parse_port_number, push_unique,
};
use crate::plan::limits;

pub const IPS: &str = "kindlb.dev/ips";
pub const MODE: &str = "kindlb.dev/mode";
pub const HOST_PORTS: &str = "kindlb.dev/host-ports";
pub const PROXY_PROTOCOL: &str = "kindlb.dev/proxy-protocol";

pub fn sized(value: &str) -> Result<&str, String> {
    if value.len() > limits::ANNOTATION_BYTES {
        return Err(format!("it is longer than the limit of {} bytes", limits::ANNOTATION_BYTES));
    }
    Ok(value)
}

pub fn parse_addresses(list: &str) -> Result<Vec<IpAddr>, String> {
    let mut addresses = Vec::new();
    for entry in entries(sized(list)?) {
        let address: IpAddr = entry.parse().map_err(|_| is_not(entry, "an IP address"))?;
        if let Some(other) = Family::of(address).pick(&addresses).filter(|other| *other != address)
        {
            return Err(format!(
                "{other} and {address} are of one family; give one address per family"
            ));
        }
        push_unique(&mut addresses, address);
    }
    Ok(addresses)
}

pub fn parse_mode(value: &str) -> Result<Option<Mode>, String> {
    let mode = match entries(value).collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        [word] => Mode::from_str(word, true).ok(),
        _ => None,
    };
    mode.map(Some).ok_or_else(|| is_not(value, "nodeport, passthrough or pod"))
}

pub fn parse_host_ports(list: &str) -> Result<Vec<HostPort>, String> {
    let mut ports = Vec::new();
    for entry in entries(sized(list)?) {
        let shape = || is_not(entry, "SERVICE_PORT[/udp]:HOST_PORT");
        let (service, host) = entry.split_once(':').ok_or_else(shape)?;
        // Docker's own spelling puts the protocol last.
        let (service, host) = match host.split_once('/') {
            Some((host, protocol)) => (format!("{service}/{protocol}"), host),
            None => (service.to_owned(), host),
        };
        let port = HostPort { port: service.parse()?, host: parse_port_number(host)? };
        if port.port.protocol == Protocol::Sctp {
            return Err("SCTP cannot have a host port".to_owned());
        }
        push_unique(&mut ports, port);
    }
    Ok(ports)
}

/// Reads the value of [`HOST_PORTS`] for a balancer with these ports. `lacks` begins the error for another port.
pub fn host_ports(list: &str, ports: &[ServicePort], lacks: &str) -> Result<Vec<HostPort>, String> {
    let wanted = parse_host_ports(list)?;
    match wanted.iter().find(|host_port| ports.iter().all(|port| port.port != host_port.port)) {
        Some(stray) => Err(format!("{lacks} {}", stray.port)),
        None => Ok(wanted),
    }
}

pub fn parse_ranges<'a>(ranges: impl Iterator<Item = &'a str>) -> Result<Sources, String> {
    let parse = |range: &str| {
        let cause = |_| is_not(range, "a range such as 10.0.0.0/8 or 10.1.2.3/32");
        range.trim().parse::<IpNet>().map(|range| range.trunc()).map_err(cause)
    };
    let ranges = ranges.map(parse).collect::<Result<BTreeSet<_>, _>>()?;
    match ranges.len() {
        0 => Ok(Sources::Anyone),
        1..=limits::SOURCE_RANGES => Ok(Sources::only(ranges)),
        _ => Err(format!("there are more than the limit of {} ranges", limits::SOURCE_RANGES)),
    }
}

impl Service {
    fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", String::as_str)
    }

    fn metallb(&self, name: &str) -> Option<(String, &str)> {
        let value =
            |prefix| self.annotations.get(&format!("{prefix}{}", name.to_ascii_lowercase()));
        let mut present = METALLB_PREFIXES.iter().filter(|_| !self.annotations.is_empty());
        present.find_map(|prefix| Some((format!("{prefix}{name}"), value(prefix)?.as_str())))
    }

    /// Returns the addresses from kindlb's annotation, MetalLB's, and `spec.loadBalancerIP`.
    pub fn requested_addresses(&self) -> Result<Vec<IpAddr>, String> {
        let metallb = self.metallb("loadBalancerIPs");
        let ways = [
            Some((IPS, self.annotation(IPS))),
            metallb.as_ref().map(|(key, value)| (key.as_str(), *value)),
            self.load_balancer_ip.as_deref().map(|value| ("spec.loadBalancerIP", value)),
        ];
        let mut requested: Vec<(&str, IpAddr)> = Vec::new();
        for (way, value) in ways.into_iter().flatten() {
            for address in parse_addresses(value).map_err(|cause| format!("{way}: {cause}"))? {
                let earlier = requested.iter().find(|(_, other)| Family::of(address).holds(*other));
                if let Some((first, other)) = earlier.filter(|(_, other)| *other != address) {
                    return Err(format!(
                        "{first} asks for {other} but {way} for {address}; remove one"
                    ));
                }
                requested.push((way, address));
            }
        }
        Ok(requested.into_iter().map(|(_, address)| address).unique().collect())
    }

    pub fn sharing_key(&self) -> Option<&str> {
        self.metallb("allow-shared-ip").map(|(_, key)| key.trim()).filter(|key| !key.is_empty())
    }

    pub fn mode(&self) -> Result<Option<Mode>, Problem> {
        parse_mode(self.annotation(MODE)).map_err(|cause| invalid(MODE, &cause))
    }

    /// kindlb's own annotation overrules those of the clouds.
    pub fn proxy_protocol(&self) -> Result<Option<ProxyProtocol>, Problem> {
        let value = self.annotation(PROXY_PROTOCOL);
        match value.trim().to_ascii_lowercase().as_str() {
            "" => Ok(clouds_proxy_protocol(&self.annotations, self.class.as_deref())),
            "v1" | "1" => Ok(Some(ProxyProtocol::V1)),
            "v2" | "2" => Ok(Some(ProxyProtocol::V2)),
            "none" | "off" | "false" => Ok(None),
            _ => Err(invalid(PROXY_PROTOCOL, &is_not(value, "v1, v2 or none"))),
        }
    }

    pub fn host_ports(&self) -> Result<Vec<HostPort>, Problem> {
        host_ports(self.annotation(HOST_PORTS), &self.ports, "the Service has no port")
            .map_err(|cause| invalid(HOST_PORTS, &cause))
    }

    pub fn sources(&self) -> Result<Sources, Problem> {
        let (place, parsed) = if self.source_ranges.is_empty() {
            let list = sized(self.annotation(SOURCE_RANGES));
            (SOURCE_RANGES, list.and_then(|list| parse_ranges(entries(list))))
        } else {
            let ranges = self.source_ranges.iter().map(String::as_str);
            ("spec.loadBalancerSourceRanges", parse_ranges(ranges))
        };
        parsed.map_err(|cause| {
            Reason::InvalidSourceRanges
                .because(format!("{place}: {cause}; the Service is closed until that is fixed"))
        })
    }

    /// Reports what another load balancer would do for this Service, and kindlb does not.
    pub fn unsupported_annotations(&self) -> impl Iterator<Item = Problem> {
        let is_header_settled =
            self.proxy_protocol() != Ok(None) || !self.annotation(PROXY_PROTOCOL).is_empty();
        self.annotations.iter().filter_map(move |(key, value)| {
            let (key, effect) = foreign_annotation(key)?;
            if is_header_settled && is_about_proxy_protocol(key) {
                return None;
            }
            let is_off =
                ["", "false", "none"].contains(&value.trim().to_ascii_lowercase().as_str());
            (!is_off).then(|| Reason::UnsupportedAnnotation.because(format!("{key}: {effect}")))
        })
    }

    pub fn unknown_annotations(&self) -> impl Iterator<Item = Problem> {
        const KNOWN: [&str; 4] = [IPS, MODE, HOST_PORTS, PROXY_PROTOCOL];
        let unknown =
            |key: &&String| key.starts_with("kindlb.dev/") && !KNOWN.contains(&key.as_str());
        let cause = || format!("kindlb has no such annotation; it reads {}", KNOWN.join(", "));
        self.annotations.keys().filter(unknown).map(move |key| invalid(key, &cause()))
    }
}

fn invalid(key: &str, cause: &str) -> Problem {
    Reason::InvalidAnnotation.because(format!("{key}: {cause}"))
}
