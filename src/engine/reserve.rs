//! Keeps Podman from giving a balancer's address to a container.
//!
//! Podman sets an address aside only for a running container, and only one in each subnet. So each
//! reservation is a container that sleeps.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures::future::join_all;

use super::helpers::body;
use super::start::at_address;
use super::{Engine, Helper, HelperRole};

const ROLE: HelperRole = HelperRole::Reservation;

impl Engine {
    /// Returns the ID of the running container that reserves each address.
    pub async fn reservations(&self, network: &str) -> Result<BTreeMap<IpAddr, String>> {
        let reserved = |helper: Helper| Some((reserved_by(&helper, network)?, helper.id));
        Ok(self.helpers().await?.into_iter().filter_map(reserved).collect())
    }

    /// Makes `wanted` the network's only reservations, and goes on after a failure.
    pub async fn reserve(
        &self,
        network: &str,
        image: &str,
        wanted: &BTreeSet<IpAddr>,
    ) -> Result<()> {
        let is_spent = |helper: &Helper| {
            let is_wanted = reserved_by(helper, network).is_some_and(|held| wanted.contains(&held));
            helper.role == ROLE && helper.network == network && !is_wanted
        };
        let removed = self.remove_helpers(is_spent).await;
        let kept = self.reservations(network).await?;
        let is_missing = |address: &&IpAddr| !kept.contains_key(address);
        let started = join_all(wanted.iter().filter(is_missing).map(async |address| {
            let started = self.start_reservation(network, image, *address).await;
            started.with_context(|| format!("cannot keep Podman from giving out {address}"))
        }));
        started.await.into_iter().chain([removed]).collect()
    }

    async fn start_reservation(&self, network: &str, image: &str, address: IpAddr) -> Result<()> {
        let mut body = body(ROLE, network, image);
        body.networking_config = Some(at_address(network, address));
        // With 8 it answers no ARP request, so the forwarder goes on getting the address's packets.
        let silence = ("net.ipv4.conf.all.arp_ignore".to_owned(), "8".to_owned());
        body.host_config.get_or_insert_default().sysctls = Some([silence].into());
        let (engine, name) = (self.clone(), format!("{}-{address}", ROLE.name_on(network)));
        self.starts.spawn(async move { engine.create_and_start(Some(name), body).await }).await??;
        Ok(())
    }
}

/// Reads the address from the name, because Podman 4 does not always list it.
fn reserved_by(helper: &Helper, network: &str) -> Option<IpAddr> {
    let address = helper.name.strip_prefix(&ROLE.name_on(network))?.strip_prefix('-')?;
    address.parse().ok().filter(|_| helper.running)
}
