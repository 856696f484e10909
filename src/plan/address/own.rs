//! The addresses that are kindlb's own, to which nothing may be forwarded.

use std::net::IpAddr;

use super::allocator::Allocator;
use super::pool::{Spaces, special_kind};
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
}
