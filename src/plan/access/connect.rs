//! The tunnels that `kindlb connect` builds for a Service, a Gateway or an Ingress which another kindlb serves.

use std::net::IpAddr;

use super::parse_portmaps;
use super::path::tunnel;
use crate::model::{
    Front, ListenerSpec, Objects, Owner, OwnerKind, PORTMAPS, Published, ServicePort,
};
use crate::plan::ingress;
use crate::plan::service::annotations::HOST_PORTS;

/// Yields each load balancer, each of kindlb's Gateways and one of its Ingresses, with what has been written on it and its ports.
pub fn candidates(
    cluster: &str,
    objects: &Objects,
) -> impl Iterator<Item = (Owner, Published, Vec<ServicePort>)> {
    let mut found = Vec::new();
    for (name, service) in objects.services.iter().filter(|(_, own)| own.is_load_balancer) {
        let owner = Owner::service(cluster, name);
        found.push((owner, service.published.clone(), service.ports.clone()));
    }
    for (name, gateway) in &objects.gateway.gateways {
        let published = gateway.published();
        // A ListenerSet can add ports, so only the annotation has them all.
        let portmaps = parse_portmaps(published.portmaps.as_deref().unwrap_or_default());
        let unnamed =
            |port| ServicePort { name: String::new(), port, node_port: None, app_protocol: None };
        let ports = portmaps.unwrap_or_default().into_keys().map(unnamed).collect();
        if published.assigned.is_some() {
            found.push((Owner::new(OwnerKind::Gateway, cluster, name), published, ports));
        }
    }
    if let Some((_, first)) = objects.ingress.all().find(|(_, own)| own.has_our_status()) {
        let owner = Owner::of_all_ingresses(cluster);
        found.push((owner, first.published.clone(), ingress::ports().to_vec()));
    }
    found.into_iter()
}

/// Anyone who can edit an object can write its status and annotations, so both are checked.
pub fn tunnels(
    owner: &Owner,
    published: &Published,
    ports: &[ServicePort],
) -> Result<Vec<ListenerSpec>, String> {
    if published.ingress.is_empty() {
        return Ok(Vec::new());
    }
    let portmaps = published.portmaps.as_deref().ok_or_else(|| {
        format!(
            "it has no portmaps to tunnel to; give it {HOST_PORTS} for a fixed localhost port, \
             or run kindlb with --enable-lb-port-mapping"
        )
    })?;
    let portmaps = parse_portmaps(portmaps).map_err(|cause| format!("{PORTMAPS}: {cause}"))?;
    let mut tunnels = Vec::new();
    for address in published.addresses() {
        if !is_private(address) {
            return Err(format!("will not alias {address}: it is not a private address"));
        }
        for port in ports.iter().map(|port| port.port) {
            let Some(portmap) = portmaps.get(&port) else { continue };
            // The portmap turns this machine away where the source ranges say so.
            tunnels.push(tunnel(owner, Front { address, port }, *portmap, true));
        }
    }
    Ok(tunnels)
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
