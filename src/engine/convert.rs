//! Turns the engine's descriptions of containers and networks into ours.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bollard::models::{
    ContainerSummary, ContainerSummaryStateEnum, EndpointSettings, NetworkInspect,
    PortSummaryTypeEnum,
};
use ipnet::{IpNet, Ipv4Net};

use crate::model::{API_PORT, Container, ContainerState, Network, NodeRole, Subnet};

const ROLE_LABEL: &str = "io.x-k8s.kind.role";

pub fn label<'a>(summary: &'a ContainerSummary, key: &str) -> &'a str {
    summary.labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
}

pub fn name(summary: &ContainerSummary) -> String {
    summary.names.iter().flatten().next().map_or("", |name| name.trim_start_matches('/')).to_owned()
}

/// Returns the network that a container was created on, whatever it has joined since.
pub fn main_network(summary: &ContainerSummary) -> Option<(&String, &EndpointSettings)> {
    let networks = summary.network_settings.as_ref()?.networks.as_ref()?;
    let created_on = summary.host_config.as_ref().and_then(|config| config.network_mode.as_deref());
    networks
        .iter()
        .min_by_key(|(name, _)| (Some(name.as_str()) != created_on, *name != "kind", *name))
}

pub fn addresses(endpoint: &EndpointSettings) -> Vec<IpAddr> {
    [&endpoint.ip_address, &endpoint.global_ipv6_address]
        .into_iter()
        .filter_map(|text| text.as_ref()?.parse().ok())
        .collect()
}

pub fn state(summary: &ContainerSummary) -> ContainerState {
    match summary.state {
        Some(ContainerSummaryStateEnum::RUNNING) => ContainerState::Running,
        Some(ContainerSummaryStateEnum::PAUSED) => ContainerState::Paused,
        _ => ContainerState::Stopped,
    }
}

pub fn container(summary: &ContainerSummary, endpoint: &EndpointSettings) -> Container {
    let state = state(summary);
    Container {
        name: name(summary),
        id: summary.id.clone().unwrap_or_default(),
        image: summary.image_id.clone().or(summary.image.clone()).unwrap_or_default(),
        role: match label(summary, ROLE_LABEL) {
            "control-plane" => NodeRole::ControlPlane,
            "external-load-balancer" => NodeRole::ApiBalancer,
            _ => NodeRole::Worker,
        },
        state,
        addresses: if state == ContainerState::Stopped { Vec::new() } else { addresses(endpoint) },
        former_addresses: Vec::new(),
        published_api: published_api(summary),
        published_ports: published_ports(summary),
    }
}

fn published_ports(summary: &ContainerSummary) -> BTreeSet<u16> {
    let ports = summary.ports.iter().flatten();
    let published = ports
        .filter(|port| port.public_port.is_some() && port.typ == Some(PortSummaryTypeEnum::TCP));
    published.map(|port| port.private_port).collect()
}

fn published_api(summary: &ContainerSummary) -> Option<SocketAddr> {
    if let Ok(address) = label(summary, "desktop.docker.io/ports/6443/tcp").parse() {
        return Some(address);
    }
    let mut ports = summary.ports.iter().flatten();
    let port = ports.find(|port| port.private_port == API_PORT && port.public_port.is_some())?;
    let address = port.ip.as_ref().and_then(|text| text.parse::<IpAddr>().ok());
    let address = address.filter(|address| !address.is_unspecified());
    Some(SocketAddr::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.public_port?))
}

pub fn network(name: &str, found: NetworkInspect) -> Network {
    let id = found.id.unwrap_or_default();
    let host_part = |text: &str| text.split('/').next()?.parse::<IpAddr>().ok();
    let configs = found.ipam.and_then(|ipam| ipam.config).unwrap_or_default();
    let auxiliary = configs.iter().flat_map(|config| config.auxiliary_addresses.iter().flatten());
    let auxiliary = auxiliary.filter_map(|(_name, address)| host_part(address)).collect();
    let dynamic_range = configs.iter().find_map(|config| {
        let mut ranges = [&config.ip_range, &config.subnet].into_iter().flatten();
        ranges.find_map(|text| text.parse::<Ipv4Net>().ok()).map(IpNet::V4)
    });
    let subnets = configs.into_iter().filter_map(|config| {
        let prefix = config.subnet?.parse::<IpNet>().ok()?.trunc();
        // Docker leaves the gateway out where it chose the first address itself.
        let first = || prefix.hosts().find(|address| *address != prefix.network());
        let gateway = config.gateway.as_deref().and_then(host_part).or_else(first)?;
        Some(Subnet { prefix, gateway })
    });
    let mut occupants = BTreeMap::new();
    for (id, member) in found.containers.into_iter().flatten() {
        let held = [member.ipv4_address, member.ipv6_address]
            .into_iter()
            .filter_map(|text| host_part(&text?));
        occupants.extend(held.map(|address| (address, member.name.clone().unwrap_or(id.clone()))));
    }
    let bridge =
        found.options.and_then(|mut options| options.remove("com.docker.network.bridge.name"));
    let bridge = bridge.unwrap_or_else(|| format!("br-{}", id.get(..12).unwrap_or(&id)));
    Network {
        name: name.to_owned(),
        id,
        subnets: subnets.collect(),
        occupants,
        auxiliary,
        overlaps: BTreeMap::new(),
        dynamic_range,
        bridge,
    }
}
