//! Knows who holds each address, so that a changed request is weighed only against its competitors.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::claims::{self, Claim, Grant, Request};
use super::pool::Spaces;
use super::request::{AddressRequest, Assignment};
use crate::model::text::join;
use crate::model::{Balancer, Owner, Reason, push_unique};

#[derive(Clone, Default)]
pub struct Allocator {
    entries: BTreeMap<Owner, Entry>,
    holders: BTreeMap<IpAddr, Vec<Owner>>,
    /// The addresses of owners that cannot be read, which nobody else may be given.
    reserved: BTreeMap<IpAddr, Owner>,
    /// The owners that lack something which they ask for. Any change may help them.
    waiting: BTreeSet<Owner>,
    /// The owners whose request is new, different or gone since the last allocation.
    changed: BTreeSet<Owner>,
}

#[derive(Clone, Default)]
struct Entry {
    /// This is `None` from the owner's removal until its addresses are released.
    request: Option<Box<AddressRequest>>,
    assignment: Assignment,
}

/// What an allocation has changed.
#[derive(Default)]
pub struct Reallocation {
    pub owners: Vec<Owner>,
    /// The addresses that these owners have lost or gained.
    pub addresses: Vec<IpAddr>,
}

impl Allocator {
    pub fn reserving<'a>(balancers: impl Iterator<Item = &'a Balancer>) -> Self {
        let held = balancers.flat_map(|balancer| {
            balancer.addresses.iter().map(|address| (*address, balancer.owner.clone()))
        });
        Self { reserved: held.collect(), ..Self::default() }
    }

    /// Replaces an owner's request or, for `None`, gives its addresses up.
    pub fn request(&mut self, owner: Owner, request: Option<AddressRequest>) {
        if self.entries.get(&owner).and_then(|entry| entry.request.as_deref()) != request.as_ref() {
            self.entries.entry(owner.clone()).or_default().request = request.map(Box::new);
            self.changed.insert(owner);
        }
    }

    pub fn assignment(&self, owner: &Owner) -> Assignment {
        self.entries.get(owner).map(|entry| entry.assignment.clone()).unwrap_or_default()
    }

    pub fn is_allocated(&self, address: IpAddr) -> bool {
        self.holders.contains_key(&address) || self.reserved.contains_key(&address)
    }

    pub fn allocate(&mut self, spaces: &Spaces<'_>) -> Reallocation {
        let contenders = self.take_contenders();
        let mut assignments = self.decide(&contenders, spaces);
        let mut reallocation = Reallocation::default();
        for owner in contenders {
            let new = assignments.remove(&owner).unwrap_or_default();
            let entry = self.entries.get_mut(&owner).expect("each contender has an entry");
            for address in &new.addresses {
                self.holders.entry(*address).or_default().push(owner.clone());
            }
            if new.problems.iter().any(|problem| problem.reason == Reason::AllocationFailed) {
                self.waiting.insert(owner.clone());
            }
            if entry.assignment != new {
                reallocation
                    .addresses
                    .extend(entry.assignment.addresses.iter().chain(&new.addresses));
                reallocation.owners.push(owner.clone());
            }
            entry.assignment = new;
            if entry.request.is_none() {
                self.entries.remove(&owner);
            }
        }
        reallocation
    }

    /// Returns the changed and the waiting owners, and each holder of an address that one of them
    /// mentions. They give their addresses back, to compete for them as if nobody else existed.
    fn take_contenders(&mut self) -> BTreeSet<Owner> {
        let mut pending = Vec::from_iter(std::mem::take(&mut self.changed));
        if !pending.is_empty() {
            pending.extend(std::mem::take(&mut self.waiting));
        }
        let mut contenders = BTreeSet::new();
        while let Some(owner) = pending.pop() {
            let Entry { request, assignment } = &self.entries[&owner];
            let mentioned = request.iter().flat_map(|request| request.mentioned());
            for address in mentioned.chain(&assignment.addresses) {
                pending.extend(self.holders.remove(address).unwrap_or_default());
            }
            contenders.insert(owner);
        }
        contenders
    }

    fn decide(
        &self,
        contenders: &BTreeSet<Owner>,
        spaces: &Spaces<'_>,
    ) -> BTreeMap<Owner, Assignment> {
        let with_request = |owner| Some((owner, self.entries[owner].request.as_deref()?));
        let mut requests: Vec<(&Owner, &AddressRequest)> =
            contenders.iter().filter_map(with_request).collect();
        // Whoever adds a port that a sharer of its address already serves is the one who must yield.
        requests.sort_by_key(|(owner, request)| {
            (request.has_new_port, request.created, &owner.cluster)
        });
        let claims: Vec<Claim<'_>> = (requests.iter())
            .flat_map(|(owner, request)| Claim::all_of(owner, request, &spaces[&*request.network]))
            .collect();
        let is_taken = |address: IpAddr| self.holders.contains_key(&address);
        let mut granted = claims.iter().zip(claims::settle(&claims, &self.reserved, &is_taken));
        let assign = |(owner, request): (&Owner, &AddressRequest)| {
            let own: Vec<_> = granted.by_ref().take(request.families.len()).collect();
            (owner.clone(), assignment(request, &own))
        };
        requests.into_iter().map(assign).collect()
    }
}

/// `grants` has one for each of the request's families.
fn assignment(request: &AddressRequest, grants: &[(&Claim<'_>, Grant)]) -> Assignment {
    // A dual-stack request is all or nothing, except for an address that is already in use.
    let is_unmet = grants
        .iter()
        .any(|(claim, grant)| claim.request != Request::Any && grant.address.is_none());
    let was_in_use = grants.iter().any(|(claim, _)| claim.is_in_use());
    let has_lost_named = grants
        .iter()
        .any(|(claim, grant)| claim.request != Request::Any && grant.why_evicted.is_some());
    let mut addresses = Vec::new();
    if !is_unmet || (was_in_use && !has_lost_named) {
        addresses.extend(grants.iter().filter_map(|(_, grant)| grant.address));
    }

    let mut problems = request.problems.clone();
    problems
        .retain(|problem| problem.reason != Reason::AddressMoved || addresses == request.serving);
    for (claim, grant) in grants {
        if let Some(why_unmet) = &grant.why_unmet {
            let kept =
                grant.address.map_or(String::new(), |kept| format!("; it keeps {kept} meanwhile"));
            problems.push(Reason::AllocationFailed.because(format!("{why_unmet}{kept}")));
        } else if let (Some(cause), Request::Any) = (&grant.why_evicted, claim.request) {
            let moved = format!("moved to {}, because {cause}", join(grant.address, ""));
            if !addresses.is_empty() {
                push_unique(&mut problems, Reason::AddressMoved.because(moved));
            }
        }
    }
    Assignment { addresses, problems }
}
