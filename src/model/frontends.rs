//! All frontends of one network, with a summary of what they need from a kernel.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use derive_more::Deref;

use super::collections::{Multiset, OrdMap, assign};
use super::frontend::{Front, Frontend};
use super::net::{Family, Port, Protocol};
use super::sources::Sources;

/// A property of a frontend that decides on rules or routes beyond its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Family(Family),
    Passthrough(Family),
    RoutesToPods,
    /// Its source ranges have this digest.
    SourceRanges(Family, u64),
    /// Clients keep their address on the way into this cluster.
    KeepsClients(Arc<str>, Family),
    /// It leads to this socket, which is the proxy's if the address is the forwarder's own.
    ProxySocket(SocketAddr),
}

/// It reads as a map. The summary is kept current with each write, so no question walks the map.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deref)]
pub struct Frontends {
    #[deref]
    map: OrdMap<Front, Frontend>,
    features: Multiset<Feature>,
}

fn features(front: &Front, frontend: &Frontend) -> Vec<Feature> {
    let family = front.family();
    let mut features = vec![Feature::Family(family)];
    features.extend(frontend.routing.to_nodes.then_some(Feature::Passthrough(family)));
    features.extend(frontend.routing.to_pods.then_some(Feature::RoutesToPods));
    if let Sources::Only(ranges) = &frontend.sources {
        features.push(Feature::SourceRanges(family, ranges.digest()));
    }
    if frontend.keeps_clients {
        features.push(Feature::KeepsClients(frontend.owner.cluster.clone(), family));
    }
    features.extend(frontend.process_socket(front.port.protocol).map(Feature::ProxySocket));
    features
}

impl Frontends {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn insert(&mut self, front: Front, frontend: Frontend) {
        self.assign(&front, Some(frontend));
    }

    pub fn remove(&mut self, front: &Front) {
        self.assign(front, None);
    }

    pub fn retain(&mut self, keep: impl Fn(&Front, &Frontend) -> bool) {
        for (front, _) in self.map.clone().iter().filter(|(front, frontend)| !keep(front, frontend))
        {
            self.remove(front);
        }
    }

    fn assign(&mut self, front: &Front, new: Option<Frontend>) {
        let old = self.map.get(front);
        if old == new.as_ref() {
            return;
        }
        old.iter().flat_map(|old| features(front, old)).for_each(|old| self.features.remove(&old));
        new.iter().flat_map(|new| features(front, new)).for_each(|new| self.features.add(new));
        assign(&mut self.map, front, new);
    }

    /// Tells whether any frontend has the feature.
    pub fn have(&self, feature: &Feature) -> bool {
        self.features.contains(feature)
    }

    /// Yields the clusters, each with a family, into which some frontend keeps its clients' addresses.
    pub fn keeping_clients(&self) -> impl Iterator<Item = (&str, Family)> {
        let first = Feature::KeepsClients("".into(), Family::V4);
        self.features.starting_at(first).map_while(|feature| match feature {
            Feature::KeepsClients(cluster, family) => Some((&**cluster, *family)),
            _ => None,
        })
    }

    pub fn proxy_sockets(&self) -> impl Iterator<Item = SocketAddr> {
        let first = Feature::ProxySocket((Ipv4Addr::UNSPECIFIED, 0).into());
        self.features.starting_at(first).map_while(|feature| match feature {
            Feature::ProxySocket(socket) => Some(*socket),
            _ => None,
        })
    }

    pub fn at(&self, address: IpAddr) -> impl Iterator<Item = (&Front, &Frontend)> {
        let first = Front { address, port: Port { number: 0, protocol: Protocol::Tcp } };
        self.map.range(first..).take_while(move |(front, _)| front.address == address)
    }

    /// Returns only the frontends at `addresses`, with the summary of all. Rules that are built from
    /// such an excerpt are those of the whole, less the ones for other addresses.
    pub fn excerpt(&self, addresses: &BTreeSet<IpAddr>) -> Self {
        let entries = addresses.iter().flat_map(|address| self.at(*address));
        let map = entries.map(|(front, frontend)| (*front, frontend.clone())).collect();
        Self { map, features: self.features.clone() }
    }
}

impl Extend<(Front, Frontend)> for Frontends {
    fn extend<I: IntoIterator<Item = (Front, Frontend)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(front, frontend)| self.insert(front, frontend));
    }
}

impl FromIterator<(Front, Frontend)> for Frontends {
    fn from_iter<I: IntoIterator<Item = (Front, Frontend)>>(entries: I) -> Self {
        let mut frontends = Self::new();
        frontends.extend(entries);
        frontends
    }
}

impl<const N: usize> From<[(Front, Frontend); N]> for Frontends {
    fn from(entries: [(Front, Frontend); N]) -> Self {
        Self::from_iter(entries)
    }
}

impl IntoIterator for Frontends {
    type Item = (Front, Frontend);
    type IntoIter = <OrdMap<Front, Frontend> as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        self.map.into_iter()
    }
}
