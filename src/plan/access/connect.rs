//! The tunnels that `kindlb connect` builds for a Service, a Gateway or an Ingress which another kindlb serves.

use std::net::IpAddr;

use super::parse_portmaps;
use crate::model::{
    Front, ListenerKind, ListenerSpec, ObjectName, Objects, Owner, OwnerKind, PORTMAPS, Port,
    Published, RelayConfig, ServicePort, Sources,
};
use crate::plan::ingress;
use crate::plan::service::annotations::HOST_PORTS;

/// Yields each load balancer, each of kindlb's Gateways and one of its Ingresses, with what has been written on it and its ports.
pub fn candidates<'a>(
    cluster: &'a str,
    objects: &'a Objects,
) -> impl Iterator<Item = (Owner, Published, Vec<ServicePort>)> + 'a {
    let owner = move |kind, name: &ObjectName| Owner::new(kind, cluster, name);
    let services = (objects.services.iter().filter(|(_, service)| service.is_load_balancer)).map(
        move |(name, service)| {
            (owner(OwnerKind::Service, name), service.published.clone(), service.ports.clone())
        },
    );
    let gateways = objects.gateway.gateways.iter().map(move |(name, gateway)| {
        let published = gateway.published();
        // A ListenerSet can add ports, so only the annotation has them all.
        let portmaps =
            published.portmaps.as_deref().and_then(|annotation| parse_portmaps(annotation).ok());
        let port = |port: Port| ServicePort {
            name: String::new(),
            port,
            node_port: None,
            app_protocol: None,
        };
        let ports = portmaps.unwrap_or_default().into_keys().map(port).collect();
        (owner(OwnerKind::Gateway, name), published, ports)
    });
    let served = objects.ingress.all().find(|(_, ingress)| ingress.has_our_status());
    let ingresses = served.map(|(_, first)| {
        (Owner::of_all_ingresses(cluster), first.published.clone(), ingress::ports().to_vec())
    });
    services
        .chain(gateways.filter(|(_, published, _)| published.assigned.is_some()))
        .chain(ingresses)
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
            // Only this machine gets in, and the portmap turns it away where the source ranges say so.
            let relay = RelayConfig {
                upstreams: vec![*portmap],
                this_machine: true,
                others: Sources::nobody(),
            };
            let front = Front { address, port };
            tunnels.push(ListenerSpec {
                owner: owner.clone(),
                kind: ListenerKind::Alias,
                front,
                relay,
            });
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
