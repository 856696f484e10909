//! Gives addresses to owners of any kind. A request becomes a claim for each family, and the
//! allocator's grants become the owner's addresses.

mod allocator;
mod own;
mod pool;

use std::collections::HashMap;
use std::net::IpAddr;

pub use self::allocator::Sharing;
use self::allocator::{Claim, Grant, Request};
pub use self::own::{OwnAddresses, private_address};
pub use self::pool::{AddressSpace, Range, Reach, namespace_address, probe_address};
use crate::model::text::join;
use crate::model::{Balancer, Family, Owner, Port, Problem, Reason};

/// What one owner asks for, and what it has already.
pub struct AddressRequest<'a> {
    pub owner: &'a Owner,
    pub space: &'a AddressSpace<'a>,
    /// The time of the object's creation. The older one wins a tie.
    pub created: i64,
    pub families: &'a [Family],
    /// The addresses that it names, or `None` if it names something unusable.
    pub named: Option<Vec<IpAddr>>,
    /// What is wrong with the request as it was written.
    pub problems: Vec<Problem>,
    /// Its balancer in the last plan.
    pub serving: Option<&'a Balancer>,
    /// The addresses in its status.
    pub published: Vec<IpAddr>,
    /// The addresses that an earlier process recorded on the object.
    pub recorded: Vec<IpAddr>,
    pub ports: Vec<Port>,
    pub sharing: Option<Sharing<'a>>,
}

#[derive(Debug, Default, Hash)]
pub struct Assignment {
    /// They are in the order of the request's families. With none, the owner stays pending.
    pub addresses: Vec<IpAddr>,
    pub problems: Vec<Problem>,
}

/// Returns one assignment for each request, in the same order.
pub fn assign(requests: &[AddressRequest<'_>], frozen: &HashMap<IpAddr, Owner>) -> Vec<Assignment> {
    let mut by_rank: Vec<usize> = (0..requests.len()).collect();
    // Whoever adds a port that a sharer of its address already serves is the one who must yield.
    by_rank.sort_by_cached_key(|index| (requests[*index].has_new_port(), requests[*index].created));
    let claims: Vec<Claim<'_>> =
        by_rank.iter().flat_map(|index| requests[*index].claims()).collect();
    let mut granted = claims.iter().zip(allocator::allocate(&claims, frozen));

    let mut assignments: Vec<Assignment> = (requests.iter())
        .map(|request| Assignment { addresses: Vec::new(), problems: request.problems.clone() })
        .collect();
    for index in by_rank {
        let own: Vec<_> = granted.by_ref().take(requests[index].families.len()).collect();
        assignments[index].accept(&own);
    }
    assignments
}

impl AddressRequest<'_> {
    fn has_new_port(&self) -> bool {
        let serving = self.serving.map_or(&[][..], |balancer| &balancer.frontends);
        self.ports.iter().any(|port| serving.iter().all(|(front, _)| front.port != *port))
    }

    fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        let serving = self.serving.map_or(&[][..], |balancer| &balancer.addresses);
        self.families.iter().map(move |&family| Claim {
            owner: self.owner,
            space: self.space,
            family,
            request: match &self.named {
                Some(addresses) => family.pick(addresses).map_or(Request::Any, Request::Exactly),
                None => Request::Unclear,
            },
            has: [serving, &self.published, &self.recorded].map(|addresses| family.pick(addresses)),
            ports: self.ports.clone(),
            sharing: self.sharing.clone(),
        })
    }
}

impl Assignment {
    fn accept(&mut self, grants: &[(&Claim<'_>, Grant)]) {
        // Half of a request would be a substitute for it, unless that half was working already.
        let unmet = grants
            .iter()
            .any(|(claim, grant)| claim.request != Request::Any && grant.address.is_none());
        let was_serving =
            grants.iter().any(|(claim, _)| claim.has[..2].iter().any(Option::is_some));
        let lost_request = |(claim, grant): &(&Claim<'_>, Grant)| {
            claim.request != Request::Any && grant.eviction.is_some()
        };
        if !unmet || (was_serving && !grants.iter().any(lost_request)) {
            self.addresses = grants.iter().filter_map(|(_, grant)| grant.address).collect();
        }
        for (claim, grant) in grants {
            if let Some(refusal) = &grant.refusal {
                let kept = grant
                    .address
                    .map_or(String::new(), |kept| format!("; it keeps {kept} meanwhile"));
                self.problems.push(Reason::AllocationFailed.because(format!("{refusal}{kept}")));
            } else if let (Some(why), Request::Any) = (&grant.eviction, claim.request) {
                let moved = format!("moved to {}, because {why}", join(grant.address, ""));
                self.problems.push(Reason::AddressMoved.because(moved));
            }
        }
    }
}
