//! Knows who holds each address, so that a changed request is weighed only against its competitors.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::claims;
use super::pool::Spaces;
use super::request::{AddressRequest, Assignment};
use crate::model::{Balancer, Owner, Reason};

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

    /// Begins the owner's balancer, with the addresses that it has been given.
    pub fn balancer(&self, owner: &Owner) -> Balancer {
        let assignment = self.entries.get(owner).map(|entry| entry.assignment.clone());
        let Assignment { addresses, problems } = assignment.unwrap_or_default();
        Balancer { addresses, problems, ..Balancer::new(owner.clone()) }
    }

    pub fn is_allocated(&self, address: IpAddr) -> bool {
        self.holders.contains_key(&address) || self.reserved.contains_key(&address)
    }

    pub fn allocate(&mut self, spaces: &Spaces<'_>) -> Reallocation {
        let contenders = self.take_contenders();
        let with_request = |owner| Some((owner, self.entries[owner].request.as_deref()?));
        let requests = contenders.iter().filter_map(with_request).collect();
        let mut assignments = claims::settle(requests, spaces, &self.reserved, &self.holders);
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
                reallocation.addresses.extend(&entry.assignment.addresses);
                reallocation.addresses.extend(&new.addresses);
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
}
