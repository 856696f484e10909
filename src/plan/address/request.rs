//! What an owner asks of the allocator, and what it gets.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::model::{Balancer, Family, Port, Problem, Reason};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressRequest {
    pub network: Arc<str>,
    /// The time of the object's creation. The older one wins a tie.
    pub created: i64,
    pub families: Vec<Family>,
    /// The addresses that it names, or `None` if it names something unusable.
    pub named: Option<Vec<IpAddr>>,
    /// What is wrong with the request as it was written.
    pub problems: Vec<Problem>,
    /// The addresses in its status.
    pub published: Vec<IpAddr>,
    /// The addresses that an earlier process recorded on the object.
    pub recorded: Vec<IpAddr>,
    /// The ports matter only where an address is shared.
    pub ports: Vec<Port>,
    pub sharing: Option<Box<Sharing>>,
    /// The addresses of its balancer in the last plan.
    pub serving: Vec<IpAddr>,
    /// It asks for a port that this balancer lacks.
    pub has_new_port: bool,
}

/// MetalLB's terms for sharing an address.
#[derive(Clone, Debug, PartialEq)]
pub struct Sharing {
    pub key: String,
    /// The selector under the policy Local.
    pub local_selector: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    /// The addresses, in the order of the request's families. With none, the owner stays pending.
    pub addresses: Vec<IpAddr>,
    pub problems: Vec<Problem>,
}

impl AddressRequest {
    /// Fills in what the owner has in the last plan.
    pub fn after(mut self, previous: Option<&Arc<Balancer>>) -> Self {
        let frontends = previous.map_or(&[][..], |balancer| &balancer.frontends);
        self.has_new_port =
            self.ports.iter().any(|port| frontends.iter().all(|(front, _)| front.port != *port));
        let Some(previous) = previous else { return self };
        self.serving.clone_from(&previous.addresses);
        // A move is reported until the status has the new address, because a plan can be overtaken.
        if self.published != self.serving {
            let moves =
                previous.problems.iter().filter(|problem| problem.reason == Reason::AddressMoved);
            self.problems.extend(moves.cloned());
        }
        self
    }

    /// Yields each address to which it has some claim.
    pub(super) fn mentioned(&self) -> impl Iterator<Item = &IpAddr> {
        let existing = [&self.serving, &self.published, &self.recorded];
        self.named.iter().chain(existing).flatten()
    }
}
