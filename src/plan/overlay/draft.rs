//! The changes that are wanted for one cluster, before they are given ports and sockets.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::model::{Backend, Delay, Front, Owner, PacketFault, ProxyProtocol, RequestFault, Share};

#[derive(Default)]
pub struct Draft {
    pub fronts: BTreeMap<Front, FrontChange>,
    /// A front that has a header stands here for the private frontend behind its relay.
    pub packet_faults: Vec<PacketFault>,
    pub request_faults: Vec<RequestFault>,
}

#[derive(Clone, Default)]
pub struct FrontChange {
    /// This is the owner as it is stored.
    pub owner: Owner,
    pub header: Option<ProxyProtocol>,
    /// It comes with the ID of its fault.
    pub delay: Option<(u64, Delay)>,
    pub reset: Option<(Share, Instant)>,
    /// The delay and the resets are only for this backend.
    pub only: Option<Backend>,
    /// The relay cannot pass a packet through to a node, and takes this port there instead.
    pub node_port: Option<u16>,
}

impl Draft {
    pub fn change(&mut self, owner: &Owner, front: Front) -> &mut FrontChange {
        let new = || FrontChange { owner: owner.as_stored(), ..FrontChange::default() };
        self.fronts.entry(front).or_insert_with(new)
    }
}
