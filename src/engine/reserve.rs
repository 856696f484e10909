//! Keeps Podman from giving a balancer's address to a container.
//!
//! Podman sets an address aside only for a running container, and only one in each subnet. So each
//! reservation is a container that sleeps.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures::future::join_all;

use super::helpers::body;
use super::start::at_address;
use super::{Engine, Helper, HelperRole};

const ROLE: HelperRole = HelperRole::Reservation;

impl Engine {
    /// Makes `wanted` the network's only reservations, and goes on after a failure.
    pub async fn reserve(
        &self,
        network: &str,
        image: &str,
        wanted: &BTreeSet<IpAddr>,
    ) -> Result<()> {
        let name_for = |address: &IpAddr| format!("{}-{address}", ROLE.name_on(network));
        let is_kept = |helper: &Helper| {
            helper.running && wanted.iter().any(|address| helper.name == name_for(address))
        };
        let mut found = self.helpers().await?;
        found.retain(|helper| helper.role == ROLE && helper.network == network);
        let (kept, spent): (Vec<_>, Vec<_>) = found.into_iter().partition(is_kept);
        let removed = join_all(spent.iter().map(|helper| self.remove_container(&helper.id))).await;

        let is_missing = |address: &&IpAddr| kept.iter().all(|own| own.name != name_for(address));
        let started = join_all(wanted.iter().filter(is_missing).map(async |address| {
            let started = self.start_reservation(name_for(address), network, image, *address).await;
            started.with_context(|| format!("cannot keep Podman from giving out {address}"))
        }));
        started.await.into_iter().chain(removed).collect()
    }

    async fn start_reservation(
        &self,
        name: String,
        network: &str,
        image: &str,
        address: IpAddr,
    ) -> Result<()> {
        let mut body = body(ROLE, network, image);
        body.networking_config = Some(at_address(network, address));
        // With 8 it answers no ARP request, so the forwarder goes on getting the address's packets.
        let silence = ("net.ipv4.conf.all.arp_ignore".to_owned(), "8".to_owned());
        body.host_config.get_or_insert_default().sysctls = Some([silence].into());
        let engine = self.clone();
        self.starts.spawn(async move { engine.create_and_start(Some(name), body).await }).await??;
        Ok(())
    }
}
