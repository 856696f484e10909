//! What users write on a Service, read as people type it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use clap::ValueEnum;
use ipnet::IpNet;

use super::Mode;
use crate::model::text::{entries, shorten};
use crate::model::{
    Family, ForeignRequest, HostPort, METALLB_PREFIXES, Problem, Protocol, Reason, SOURCE_RANGES,
    Service, Sources, parse_port_number, push_unique,
};
use crate::plan::limits;

pub const IPS: &str = "kindlb.dev/ips";
pub const MODE: &str = "kindlb.dev/mode";
pub const HOST_PORTS: &str = "kindlb.dev/host-ports";

fn quoted(text: &str) -> String {
    format!("{:?}", shorten(text, 80))
}

fn sized(value: &str) -> Result<&str, String> {
    if value.len() > limits::ANNOTATION_BYTES {
        return Err(format!("it is longer than the limit of {} bytes", limits::ANNOTATION_BYTES));
    }
    Ok(value)
}

pub fn parse_addresses(list: &str) -> Result<Vec<IpAddr>, String> {
    let mut addresses = Vec::new();
    for entry in entries(sized(list)?) {
        let address: IpAddr =
            entry.parse().map_err(|_| format!("{} is not an IP address", quoted(entry)))?;
        match Family::of(address).pick(&addresses) {
            Some(other) if other != address => {
                return Err(format!(
                    "{other} and {address} are of one family; give one address per family"
                ));
            }
            Some(_) => {}
            None => addresses.push(address),
        }
    }
    Ok(addresses)
}

pub fn parse_mode(value: &str) -> Result<Option<Mode>, String> {
    let mode = match entries(value).collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        [word] => Mode::from_str(word, true).ok(),
        _ => None,
    };
    mode.map(Some).ok_or_else(|| format!("{} is not nodeport, passthrough or pod", quoted(value)))
}

pub fn parse_host_ports(list: &str) -> Result<Vec<HostPort>, String> {
    let mut ports = Vec::new();
    for entry in entries(sized(list)?) {
        let shape = || format!("{} is not SERVICE_PORT[/udp]:HOST_PORT", quoted(entry));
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

pub fn parse_ranges<'a>(ranges: impl Iterator<Item = &'a str>) -> Result<Sources, String> {
    let parse = |range: &str| {
        let cause =
            |_| format!("{} is not a range such as 10.0.0.0/8 or 10.1.2.3/32", quoted(range));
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
                match requested.iter().find(|(_, other)| Family::of(address).holds(*other)) {
                    Some((first, other)) if *other != address => {
                        return Err(format!(
                            "{first} asks for {other} but {way} for {address}; remove one"
                        ));
                    }
                    Some(_) => {}
                    None => requested.push((way, address)),
                }
            }
        }
        Ok(requested.into_iter().map(|(_, address)| address).collect())
    }

    pub fn sharing_key(&self) -> Option<&str> {
        self.metallb("allow-shared-ip").map(|(_, key)| key.trim()).filter(|key| !key.is_empty())
    }

    pub fn mode(&self) -> Result<Option<Mode>, Problem> {
        parse_mode(self.annotation(MODE)).map_err(|cause| invalid(MODE, &cause))
    }

    pub fn host_ports(&self) -> Result<Vec<HostPort>, Problem> {
        let ports = parse_host_ports(self.annotation(HOST_PORTS))
            .map_err(|cause| invalid(HOST_PORTS, &cause))?;
        match ports.iter().find(|wanted| !self.ports.iter().any(|port| port.port == wanted.port)) {
            Some(stray) => {
                Err(invalid(HOST_PORTS, &format!("the Service has no port {}", stray.port)))
            }
            None => Ok(ports),
        }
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
        self.annotations.iter().filter_map(|(key, value)| {
            let request = ForeignRequest::of_key(key)?;
            let is_off =
                ["", "false", "none"].contains(&value.trim().to_ascii_lowercase().as_str());
            let effect = match request {
                ForeignRequest::ProxyProtocol => {
                    "kindlb sends no PROXY protocol header, so turn that off in the pods".to_owned()
                }
                ForeignRequest::TlsTermination => {
                    "kindlb does not terminate TLS, so the pods get it as the client sends it"
                        .to_owned()
                }
                ForeignRequest::Address => {
                    format!("kindlb does not read it; ask for the address with {IPS}")
                }
            };
            let key = ForeignRequest::spelling(key);
            (!is_off).then(|| Reason::UnsupportedAnnotation.because(format!("{key}: {effect}")))
        })
    }

    pub fn unknown_annotations(&self) -> impl Iterator<Item = Problem> {
        let unknown = |key: &&String| {
            key.starts_with("kindlb.dev/") && ![IPS, MODE, HOST_PORTS].contains(&key.as_str())
        };
        let cause =
            || format!("kindlb has no such annotation; it reads {IPS}, {MODE} and {HOST_PORTS}");
        self.annotations.keys().filter(unknown).map(move |key| invalid(key, &cause()))
    }
}

fn invalid(key: &str, cause: &str) -> Problem {
    Reason::InvalidAnnotation.because(format!("{key}: {cause}"))
}
