//! The addresses that are kindlb's own, to which nothing may be forwarded.

use std::net::IpAddr;

use super::allocator::Allocator;
use super::pool::{Spaces, probe_address, special_kind};
use crate::model::{Family, Network};
use crate::plan::memo::Key;
use crate::plan::reads::Reads;

/// The addresses that kindlb holds, or may come to.
#[derive(Clone, Copy)]
pub struct OwnAddresses<'a> {
    pub spaces: &'a Spaces<'a>,
    pub allocator: &'a Allocator,
}

impl OwnAddresses<'_> {
    /// A manifest must not reach this machine's loopback or a metadata server, or make a loop.
    /// Returns what the address is, if it would.
    pub fn why_no_backend(&self, address: IpAddr, reads: &mut Reads<'_>) -> Option<&'static str> {
        let is_ours = self.includes(address.to_canonical(), reads);
        special_kind(address).or(is_ours.then_some("one of kindlb's own addresses"))
    }

    fn includes(&self, address: IpAddr, reads: &mut Reads<'_>) -> bool {
        if self.spaces.values().any(|space| space.in_pool(address)) {
            return true;
        }
        // Outside the pools a balancer can only have an address of a subnet, so a pod's address needs no key.
        let mut subnets = self.spaces.values().flat_map(|space| &space.network.subnets);
        if subnets.any(|subnet| subnet.contains(address)) {
            reads.depend_on(Key::Allocated(address));
        }
        self.allocator.is_allocated(address)
    }

    /// Returns the address on which the proxy's private frontends sit. No balancer has the one for probes
    /// anyway. The other family takes the highest that is free, which lies above the default pool.
    pub fn private_address(
        &self,
        network: &Network,
        family: Family,
        reads: &mut Reads<'_>,
    ) -> Option<IpAddr> {
        if let Some(probe) = probe_address(network).filter(|probe| family.holds(*probe)) {
            return Some(probe);
        }
        let subnet = network.subnets.iter().find(|subnet| subnet.family() == family)?;
        let mut highest = subnet.prefix.hosts().rev().skip(1).take(254);
        highest.find(|free| !network.is_taken(*free) && self.why_no_backend(*free, reads).is_none())
    }
}
