//! What the [overlay](super::overlay) adds to one cluster's plan.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::model::{Balancer, Detour, Failure, Front, Owner, PacketFault, RequestFault, Sources};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overlay {
    /// These take the place of the plan's own, or come on top.
    pub(super) balancers: BTreeMap<Owner, Arc<Balancer>>,
    pub relays: Vec<PlannedRelay>,
    pub packet_faults: Vec<PacketFault>,
    pub request_faults: Vec<RequestFault>,
    /// What has become of each fault, by its ID.
    pub outcomes: BTreeMap<u64, FaultOutcome>,
    /// Some relay is wanted, which must know how the forwarder and this process reach each other.
    pub needs_connectivity: bool,
}

/// A relay in this process, between a front and its backends.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedRelay {
    pub detour: Detour,
    /// The addresses to listen on.
    pub addresses: Vec<IpAddr>,
    /// Who may connect there, beside this machine.
    pub neighbours: Sources,
    /// The private frontend that has the backends.
    pub inner: Front,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FaultOutcome {
    InForce,
    /// Its relay is starting.
    Pending,
    Refused(Failure),
}
