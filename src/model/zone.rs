//! The names that kindlb answers for, with their wildcards.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::str::FromStr;

use derive_more::{Deref, DerefMut, Display};

use super::hosts::{HostName, Hosts};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum ZoneName {
    Exact(HostName),
    /// This stands for every name below the host, at any depth, and not for the host itself.
    #[display("*.{_0}")]
    Wildcard(HostName),
}

impl FromStr for ZoneName {
    type Err = <HostName as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("*.") {
            Some(parent) => parent.parse().map(Self::Wildcard),
            None => text.parse().map(Self::Exact),
        }
    }
}

/// Where a name leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneEntry {
    /// Under portmap access this is loopback.
    pub for_machine: Vec<IpAddr>,
    pub for_pods: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deref, DerefMut)]
pub struct Zone(pub BTreeMap<ZoneName, ZoneEntry>);

impl Zone {
    /// Returns the name's own entry, or else that of its closest wildcard. `name` has no final dot.
    pub fn find(&self, name: &str) -> Option<&ZoneEntry> {
        let exact = name.parse().map(ZoneName::Exact);
        let parents = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        let wildcards = parents.map(|parent| parent.parse().map(ZoneName::Wildcard));
        [exact].into_iter().chain(wildcards).flatten().find_map(|name| self.get(&name))
    }

    /// Returns the part that a hosts file can hold.
    pub fn hosts(&self) -> Hosts {
        let exact = self.iter().filter_map(|(name, entry)| match name {
            ZoneName::Exact(host) => Some((host.clone(), entry.for_machine.clone())),
            ZoneName::Wildcard(_) => None,
        });
        exact.collect()
    }

    /// Returns the hosts that have a wildcard below them.
    pub fn wildcard_parents(&self) -> impl Iterator<Item = &HostName> {
        self.keys().filter_map(|name| match name {
            ZoneName::Exact(_) => None,
            ZoneName::Wildcard(parent) => Some(parent),
        })
    }
}

impl From<Hosts> for Zone {
    /// A hosts file does not say where pods find a name that leads to loopback.
    fn from(hosts: Hosts) -> Self {
        let entry = |(host, for_machine): (HostName, Vec<IpAddr>)| {
            let for_pods = for_machine.iter().copied().filter(|own| !own.is_loopback()).collect();
            (ZoneName::Exact(host), ZoneEntry { for_machine, for_pods })
        };
        Self(hosts.into_iter().map(entry).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_its_own_entry_or_that_of_the_closest_wildcard() {
        let entry = |(name, last): (&str, u8)| {
            let addresses = vec![IpAddr::from([10, 0, 0, last])];
            (
                name.parse().unwrap(),
                ZoneEntry { for_machine: addresses.clone(), for_pods: addresses },
            )
        };
        let zone =
            Zone([("*.shop.test", 1), ("*.eu.shop.test", 2), ("a.shop.test", 3)].map(entry).into());
        for (name, last) in [
            ("pr-17.shop.test", Some(1)),
            ("A.Shop.TEST", Some(3)),
            ("b.a.shop.test", Some(1)),
            ("_acme.shop.test", Some(1)),
            ("eu.shop.test", Some(1)),
            ("x.eu.shop.test", Some(2)),
            ("shop.test", None),
            ("x.myshop.test", None),
        ] {
            let found = zone.find(name).map(|entry| entry.for_pods[0]);
            assert_eq!(found, last.map(|last| IpAddr::from([10, 0, 0, last])), "{name}");
        }
    }
}
