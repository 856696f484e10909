//! Which slots and local listeners a balancer gets, where each leads, and whom it lets in.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::slots::Gate;
use crate::model::{
    Access, Balancer, Family, Front, Frontend, HostPort, ListenerKind, ListenerSpec, Owner,
    OwnerKind, Port, Protocol, RelayConfig, Sources, Subnet, Target,
};

/// How this machine reaches one network.
pub struct AccessPath<'a> {
    pub access: Access,
    /// The access is direct, but leads only to kindlb's own addresses.
    pub is_linked: bool,
    pub subnets: &'a [Subnet],
    pub listen_address: IpAddr,
    /// kindlb runs in a container with a network namespace of its own.
    pub is_in_container: bool,
}

impl AccessPath<'_> {
    /// Returns the balancer's families whose source ranges admit this machine. Under every access, a
    /// connection from here counts as coming from the bridge's gateway.
    fn admitting(&self, balancer: &Balancer) -> Vec<Family> {
        let admitted = self.subnets.iter().filter(|subnet| balancer.sources.admit(subnet.gateway));
        let is_served = |family: &Family| family.pick(&balancer.addresses).is_some();
        admitted.map(Subnet::family).filter(is_served).collect()
    }

    fn serves_lan(&self, balancer: &Balancer, port: Port) -> bool {
        !self.listen_address.is_loopback()
            && balancer.host_ports.iter().any(|wanted| wanted.port == port)
    }

    /// Tells whether clients on the LAN pass the source ranges, and then the relay for them does not.
    pub(super) fn relay_is_turned_away(&self, balancer: &Balancer) -> bool {
        self.access == Access::Direct
            && !self.is_linked
            && main_frontends(balancer).any(|(front, frontend)| {
                self.serves_lan(balancer, front.port)
                    && !frontend.can_be_bypassed()
                    && !self.admitting(balancer).contains(&front.family())
            })
    }

    /// Returns the fronts that need a slot, and whether the slot may let connections in.
    pub fn slots(&self, balancer: &Balancer) -> Vec<(Front, Gate)> {
        let mut slots = if balancer.owner.kind == OwnerKind::System {
            balancer.frontends.iter().map(|(front, _)| (*front, Gate::Open)).collect()
        } else {
            self.carried(balancer)
        };
        slots.retain(|(front, _)| !balancer.without_slot.contains(front));
        slots
    }

    /// Returns the fronts that a portmap can lead to.
    pub(super) fn carried(&self, balancer: &Balancer) -> Vec<(Front, Gate)> {
        let admits_this_machine = !self.admitting(balancer).is_empty();
        let gate = |port: Port| {
            let is_open = admits_this_machine || self.serves_lan(balancer, port);
            if is_open { Gate::Open } else { Gate::Closed }
        };
        let fronts = main_frontends(balancer).map(|(front, _)| *front);
        let carried = fronts.filter(|front| front.port.protocol != Protocol::Sctp);
        carried.map(|front| (front, gate(front.port))).collect()
    }

    /// Returns a listener on each of the balancer's own fronts, if this is a tunnel.
    pub(super) fn tunnels(
        &self,
        balancer: &Balancer,
        portmaps: &BTreeMap<Port, SocketAddr>,
    ) -> Vec<ListenerSpec> {
        if self.access != Access::Tunnel {
            return Vec::new();
        }
        let admitting = self.admitting(balancer);
        let listener = |(front, frontend): &(Front, Frontend)| {
            let local = balancer.local.get(&front.port);
            let upstream = local.or(portmaps.get(&front.port))?;
            let admits = admitting.contains(&front.family());
            let mut listener = tunnel(&balancer.owner, *front, *upstream, admits);
            // A relay that accepted the connection could only close it, which clients take for an empty reply.
            let is_tcp = front.port.protocol == Protocol::Tcp;
            if is_tcp && local.is_none() && frontend.target == Target::Refused {
                listener.relay.upstreams.clear();
            }
            Some(listener)
        };
        balancer.frontends.iter().filter_map(listener).collect()
    }

    pub(super) fn host_ports(
        &self,
        balancer: &Balancer,
        portmaps: &BTreeMap<Port, SocketAddr>,
    ) -> Vec<ListenerSpec> {
        let listener = |wanted: &HostPort| {
            let (front, frontend) =
                main_frontends(balancer).find(|(front, _)| front.port == wanted.port)?;
            let this_machine = self.admitting(balancer).contains(&front.family());
            let portmap = Vec::from_iter(portmaps.get(&front.port).copied());
            let upstreams = match self.access {
                _ if balancer.local.contains_key(&front.port) => vec![balancer.local[&front.port]],
                // The rules would turn away the relay's own connection on behalf of a LAN client.
                Access::Direct if !this_machine && self.is_linked => portmap,
                Access::Direct if !this_machine && frontend.can_be_bypassed() => {
                    frontend.backends().iter().map(|backend| backend.shown_as(front)).collect()
                }
                Access::Direct => vec![front.socket()],
                Access::Tunnel | Access::Portmap => portmap,
            };
            let port = Port { number: wanted.host, ..front.port };
            Some(ListenerSpec {
                owner: balancer.owner.clone(),
                kind: ListenerKind::HostPort,
                front: Front { address: self.listen_address, port },
                relay: RelayConfig {
                    upstreams,
                    this_machine,
                    others: balancer.sources.clone(),
                    detour: None,
                },
            })
        };
        balancer.host_ports.iter().filter_map(listener).collect()
    }
}

/// Returns a listener on a balancer's own front. It lets in nobody but `this_machine`.
pub fn tunnel(owner: &Owner, front: Front, to: SocketAddr, this_machine: bool) -> ListenerSpec {
    let relay =
        RelayConfig { upstreams: vec![to], this_machine, others: Sources::nobody(), detour: None };
    ListenerSpec { owner: owner.clone(), kind: ListenerKind::Alias, front, relay }
}

/// Yields one frontend for each port.
fn main_frontends(balancer: &Balancer) -> impl Iterator<Item = &(Front, Frontend)> {
    balancer.frontends.iter().filter(|(front, _)| balancer.is_main(*front))
}
