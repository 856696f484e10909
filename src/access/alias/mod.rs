//! Loopback aliases. None persists across a reboot, and a later process recognises them as ours.

#[cfg_attr(target_os = "linux", path = "netlink.rs")]
#[cfg_attr(not(target_os = "linux"), path = "commands.rs")]
mod native;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result};

pub use self::native::is_permitted;
use self::native::{INTERFACE, Loopback};
use crate::error::{WarnOnce, describe, failure};
use crate::os::{self, LocalAddress};

pub struct Aliases {
    loopback: Loopback,
    held: BTreeSet<IpAddr>,
    warning: WarnOnce,
}

impl Aliases {
    /// Adopts the aliases that an earlier process left.
    pub async fn open() -> Result<Self> {
        let loopback = Loopback::open()?;
        let held = loopback.ours().await.context("cannot list the loopback aliases")?;
        Ok(Self { loopback, held, warning: WarnOnce::default() })
    }

    /// Returns the error for each wanted address that could not be added.
    pub async fn apply(
        &mut self,
        wanted: &BTreeSet<IpAddr>,
        bridges: &[String],
    ) -> BTreeMap<IpAddr, anyhow::Error> {
        let removed = self.remove_all_but(wanted).await;
        self.warning.track(removed);
        let mut errors = BTreeMap::new();
        if wanted.is_empty() {
            return errors;
        }
        let local = match os::local_addresses() {
            Ok(local) => local,
            // The process is most likely out of descriptors. The aliases that exist stay.
            Err(error) => {
                return wanted
                    .difference(&self.held)
                    .map(|address| (*address, anyhow::anyhow!("cannot list interfaces: {error}")))
                    .collect();
            }
        };
        let present: BTreeSet<IpAddr> = local.iter().map(|entry| entry.address).collect();
        for &address in wanted {
            if self.held.contains(&address) && present.contains(&address) {
                continue;
            }
            let added = async {
                check_free(address, &local, bridges)?;
                self.held.insert(address);
                self.loopback.add(address).await.map_err(|error| {
                    let what = format!("cannot add {address} to {INTERFACE}: {}", describe(&error));
                    failure(what, privilege_help())
                })
            };
            errors.extend(added.await.err().map(|error| (address, error)));
        }
        errors
    }

    /// Continues after an error, and returns the first one.
    pub async fn remove_all_but(&mut self, wanted: &BTreeSet<IpAddr>) -> Result<()> {
        let mut outcome = Ok(());
        for address in self.held.difference(wanted).copied().collect::<Vec<_>>() {
            let removed = self.loopback.remove(address).await;
            if removed.is_ok() {
                self.held.remove(&address);
            }
            let cannot = || format!("cannot remove {address} from {INTERFACE}");
            outcome = outcome.and(removed.with_context(cannot));
        }
        outcome
    }
}

pub fn privilege_help() -> String {
    format!("{}, or use `kindlb --access portmap`, which needs no privilege", os::ELEVATE)
}

/// An alias or a route inside a network that the machine is really on would hide a real host.
pub fn check_free(address: IpAddr, local: &[LocalAddress], bridges: &[String]) -> Result<()> {
    let clash = local
        .iter()
        .find(|entry| entry.network.contains(&address) && !bridges.contains(&entry.interface));
    clash.map_or(Ok(()), |LocalAddress { interface, network, .. }| {
        Err(failure(
            format!("will not alias or route {address}: this machine is on the network {network} through {interface}"),
            "move the kind subnet: delete the clusters, run `docker network rm kind` and \
             `docker network create kind --subnet` with a range that is free, then create them again",
        ))
    })
}

/// Tells whether any kindlb has aliases on this machine, as far as this process can tell.
pub async fn any_left() -> bool {
    Aliases::open().await.is_ok_and(|aliases| !aliases.held.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_network_or_the_same_address_clashes_with_an_alias() {
        for (interface, address, prefix, clashes) in [
            ("lo0", "127.0.0.2", 0, false),
            ("en0", "192.168.1.9", 0, false),
            ("lo0", "172.16.123.1", 12, false),
            ("Loopback Pseudo-Interface 1", "172.18.0.1", 16, false),
            ("lo0", "172.18.240.7", 0, true),
            ("en0", "172.18.0.9", 16, true),
        ] {
            let local = [LocalAddress::new(interface, address.parse().unwrap(), prefix)];
            let outcome = check_free([172, 18, 240, 7].into(), &local, &[]);
            assert_eq!(outcome.is_err(), clashes, "{address}/{prefix} on {interface}");
        }
    }
}
