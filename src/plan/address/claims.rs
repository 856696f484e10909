//! Decides between competing claims to addresses.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use super::pool::AddressSpace;
use super::request::AddressRequest;
use crate::model::text::join;
use crate::model::{Family, Owner, OwnerKind, Port, stable_hash};

/// One owner's need for an address of one family.
pub struct Claim<'a> {
    owner: &'a Owner,
    space: &'a AddressSpace<'a>,
    family: Family,
    pub request: Request,
    terms: &'a AddressRequest,
}

/// Where an owner has an address already. The earlier place gives the stronger claim.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Kernel,
    Status,
    Annotation,
}

impl<'a> Claim<'a> {
    pub fn all_of(
        owner: &'a Owner,
        terms: &'a AddressRequest,
        space: &'a AddressSpace<'a>,
    ) -> impl Iterator<Item = Self> {
        terms.families.iter().map(move |&family| {
            let request = match &terms.named {
                Some(addresses) => family.pick(addresses).map_or(Request::Any, Request::Exactly),
                None => Request::Unclear,
            };
            Self { owner, space, family, request, terms }
        })
    }

    fn existing(&self, evidence: Evidence) -> Option<IpAddr> {
        self.family.pick(match evidence {
            Evidence::Kernel => &self.terms.serving,
            Evidence::Status => &self.terms.published,
            Evidence::Annotation => &self.terms.recorded,
        })
    }

    /// Tells whether clients may be using an address of this family.
    pub fn is_in_use(&self) -> bool {
        self.existing(Evidence::Kernel).or(self.existing(Evidence::Status)).is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Any,
    Exactly(IpAddr),
    /// It asks for something unreadable, so it may keep an address but gets no new one.
    Unclear,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub address: Option<IpAddr>,
    /// Why it did not get what it asked for, or any address.
    pub why_unmet: Option<String>,
    /// Why it lost the address that it was serving on.
    pub why_evicted: Option<String>,
}

/// Of two `claims` the earlier wins. `is_taken` tells which addresses other owners hold, and no claim
/// mentions a taken address.
pub fn settle(
    claims: &[Claim<'_>],
    reserved: &BTreeMap<IpAddr, Owner>,
    is_taken: &dyn Fn(IpAddr) -> bool,
) -> Vec<Grant> {
    let grants = vec![Grant::default(); claims.len()];
    let mut contest = Contest { claims, reserved, is_taken, grants, holders: HashMap::new() };
    // Existing addresses are adopted before any is handed out.
    for evidence in [Evidence::Kernel, Evidence::Status, Evidence::Annotation] {
        for (index, claim) in claims.iter().enumerate() {
            let Some(address) =
                claim.existing(evidence).filter(|_| contest.grants[index].address.is_none())
            else {
                continue;
            };
            let sharers = contest.holders.get(&address).into_iter().flatten();
            // Balancers that are serving side by side go on doing so, whatever a typo says.
            let stays = evidence == Evidence::Kernel
                && sharers.clone().next().is_some()
                && sharers.into_iter().all(|other| common_port(claim, &claims[*other]).is_none());
            match contest.why_unavailable(index, address).filter(|_| !stays) {
                None => contest.grant(index, address),
                Some(why) if evidence != Evidence::Annotation => {
                    contest.grants[index].why_evicted = Some(format!("{address} {why}"))
                }
                Some(_) => {}
            }
        }
    }
    for (index, claim) in claims.iter().enumerate() {
        let Request::Exactly(address) = claim.request else { continue };
        match contest.why_unavailable(index, address) {
            None => contest.grant(index, address),
            Some(why) => {
                contest.grants[index].why_unmet =
                    Some(format!("the requested address {address} {why}"))
            }
        }
    }
    // All first choices go before any second, so that one collision does not cause another.
    contest.fill(1);
    contest.fill(usize::MAX);
    contest.grants
}

/// Users rely on the same Service getting the same address in every release. Other kinds add their
/// name, so that a Gateway does not compete with the Service that it is named after.
fn first_choice(owner: &Owner) -> u64 {
    match owner.kind {
        OwnerKind::Service => stable_hash(&owner.to_string()),
        kind => stable_hash(&format!("{kind}/{owner}")),
    }
}

fn held_by(holder: &Owner) -> String {
    format!("is held by the {} {holder}", holder.kind)
}

struct Contest<'a> {
    claims: &'a [Claim<'a>],
    reserved: &'a BTreeMap<IpAddr, Owner>,
    is_taken: &'a dyn Fn(IpAddr) -> bool,
    grants: Vec<Grant>,
    holders: HashMap<IpAddr, Vec<usize>>,
}

impl Contest<'_> {
    fn grant(&mut self, index: usize, address: IpAddr) {
        if let Some(old) = self.grants[index].address.replace(address) {
            self.holders.entry(old).or_default().retain(|holder| *holder != index);
        }
        self.grants[index].why_unmet = None;
        self.holders.entry(address).or_default().push(index);
    }

    fn why_unavailable(&self, index: usize, address: IpAddr) -> Option<String> {
        let claim = &self.claims[index];
        let reserved = || self.reserved.get(&address).map(held_by);
        let mut others =
            self.holders.get(&address).into_iter().flatten().filter(|other| **other != index);
        let held = || {
            others.find_map(|other| {
                let other = &self.claims[*other];
                why_not_shared(claim, other).map(|why| held_by(other.owner) + &why)
            })
        };
        claim.space.why_unusable(address).or_else(reserved).or_else(held)
    }

    fn fill(&mut self, attempts: usize) {
        let mut exhausted = HashSet::new();
        for (index, claim) in self.claims.iter().enumerate() {
            if claim.request != Request::Any || self.grants[index].address.is_some() {
                continue;
            }
            let pool = (&claim.space.network.name, claim.family);
            let free = |address: &IpAddr| {
                !(self.is_taken)(*address)
                    && self.holders.get(address).is_none_or(Vec::is_empty)
                    && self.why_unavailable(index, *address).is_none()
            };
            let attempts = if exhausted.contains(&pool) { 0 } else { attempts };
            match claim
                .space
                .candidates(claim.family, first_choice(claim.owner))
                .take(attempts)
                .find(free)
            {
                Some(address) => self.grant(index, address),
                None if attempts == 1 => {}
                None => {
                    exhausted.insert(pool);
                    self.grants[index].why_unmet = Some(why_no_address(claim));
                }
            }
        }
    }
}

fn why_no_address(claim: &Claim<'_>) -> String {
    let (family, network) = (claim.family, &claim.space.network.name);
    match join(claim.space.pools(family), ", ").as_str() {
        "" => format!(
            "the network {network} has no {family} subnet; create it anew with one, or drop that family"
        ),
        pools => format!(
            "the {family} pool {pools} is exhausted; delete a Service, or start kindlb with a larger --pool"
        ),
    }
}

/// Says why the two cannot share an address, as the end of a sentence about `holder`.
fn why_not_shared(claim: &Claim<'_>, holder: &Claim<'_>) -> Option<String> {
    let (Some(ours), Some(theirs)) = (&claim.terms.sharing, &holder.terms.sharing) else {
        return Some(
            "; ask for another, or give both the same metallb.io/allow-shared-ip".to_owned(),
        );
    };
    if ours.key != theirs.key {
        Some(", which has another allow-shared-ip key".to_owned())
    } else if claim.owner.cluster != holder.owner.cluster {
        Some(", and Services of different clusters cannot share an address".to_owned())
    } else if ours.local_selector != theirs.local_selector {
        Some(
            "; to share it both need externalTrafficPolicy Cluster, or Local with one selector"
                .to_owned(),
        )
    } else {
        common_port(claim, holder).map(|port| format!(", which uses port {port} too"))
    }
}

fn common_port(one: &Claim<'_>, other: &Claim<'_>) -> Option<Port> {
    one.terms.ports.iter().copied().find(|port| other.terms.ports.contains(port))
}
