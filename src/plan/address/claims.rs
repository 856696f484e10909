//! Decides between competing claims to addresses.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use super::pool::{AddressSpace, Spaces};
use super::request::{AddressRequest, Assignment};
use crate::model::text::join;
use crate::model::{Family, Owner, OwnerKind, Port, Reason, push_unique, stable_hash};

/// One owner's need for an address of one family, and what it has been granted.
struct Claim<'a> {
    owner: &'a Owner,
    space: &'a AddressSpace<'a>,
    family: Family,
    request: &'a AddressRequest,
    address: Option<IpAddr>,
    /// Why it did not get what it asked for, or any address.
    why_unmet: Option<String>,
    /// Why it lost the address that it was serving on.
    why_evicted: Option<String>,
}

/// Where an owner has an address already. The earlier place gives the stronger claim.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Kernel,
    Status,
    Annotation,
}

impl Claim<'_> {
    fn existing(&self, evidence: Evidence) -> Option<IpAddr> {
        self.family.pick(match evidence {
            Evidence::Kernel => &self.request.serving,
            Evidence::Status => &self.request.published,
            Evidence::Annotation => &self.request.recorded,
        })
    }

    fn named(&self) -> Option<IpAddr> {
        self.family.pick(self.request.named.as_ref()?)
    }

    /// An owner that asks for something unreadable may keep an address, but gets no new one.
    fn takes_any(&self) -> bool {
        self.request.named.is_some() && self.named().is_none()
    }
}

/// `taken` has the addresses that other owners hold. No request mentions one of those.
pub fn settle(
    mut requests: Vec<(&Owner, &AddressRequest)>,
    spaces: &Spaces<'_>,
    reserved: &BTreeMap<IpAddr, Owner>,
    taken: &BTreeMap<IpAddr, Vec<Owner>>,
) -> BTreeMap<Owner, Assignment> {
    // Of two claims the earlier wins. Whoever adds a port that a sharer of its address already
    // serves is the one who must yield.
    requests
        .sort_by_key(|(owner, request)| (request.has_new_port, request.created, &owner.cluster));
    let mut claims = Vec::new();
    for &(owner, request) in &requests {
        let space = &spaces[&*request.network];
        for &family in &request.families {
            let (address, why_unmet, why_evicted) = (None, None, None);
            claims.push(Claim { owner, space, family, request, address, why_unmet, why_evicted });
        }
    }
    let mut contest = Contest { claims, reserved, taken, holders: HashMap::new() };
    // Existing addresses are adopted before any is handed out.
    for evidence in [Evidence::Kernel, Evidence::Status, Evidence::Annotation] {
        contest.adopt(evidence);
    }
    contest.grant_named();
    // All first choices go before any second, so that one collision does not cause another.
    contest.fill(1);
    contest.fill(usize::MAX);

    let mut claims = contest.claims.iter();
    let assign = |(owner, request): (&Owner, &AddressRequest)| {
        let own = Vec::from_iter(claims.by_ref().take(request.families.len()));
        (owner.clone(), assignment(request, &own))
    };
    requests.into_iter().map(assign).collect()
}

/// `claims` has one for each of the request's families.
fn assignment(request: &AddressRequest, claims: &[&Claim<'_>]) -> Assignment {
    // A dual-stack request is all or nothing, except for an address that is already in use.
    let named = || claims.iter().filter(|claim| !claim.takes_any());
    let is_unmet = named().any(|claim| claim.address.is_none());
    let has_lost_named = named().any(|claim| claim.why_evicted.is_some());
    let was_in_use = (claims.iter()).any(|claim| {
        claim.existing(Evidence::Kernel).or(claim.existing(Evidence::Status)).is_some()
    });
    let mut addresses = Vec::new();
    if !is_unmet || (was_in_use && !has_lost_named) {
        addresses.extend(claims.iter().filter_map(|claim| claim.address));
    }

    let mut problems = request.problems.clone();
    problems
        .retain(|problem| problem.reason != Reason::AddressMoved || addresses == request.serving);
    for claim in claims {
        if let Some(why_unmet) = &claim.why_unmet {
            let kept =
                claim.address.map_or(String::new(), |kept| format!("; it keeps {kept} meanwhile"));
            problems.push(Reason::AllocationFailed.because(format!("{why_unmet}{kept}")));
        } else if let (Some(cause), Some(address)) = (&claim.why_evicted, claim.address)
            && claim.takes_any()
            && !addresses.is_empty()
        {
            let moved = format!("moved to {address}, because {cause}");
            push_unique(&mut problems, Reason::AddressMoved.because(moved));
        }
    }
    Assignment { addresses, problems }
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
    claims: Vec<Claim<'a>>,
    reserved: &'a BTreeMap<IpAddr, Owner>,
    taken: &'a BTreeMap<IpAddr, Vec<Owner>>,
    holders: HashMap<IpAddr, Vec<usize>>,
}

impl<'a> Contest<'a> {
    fn adopt(&mut self, evidence: Evidence) {
        for index in 0..self.claims.len() {
            let claim = &self.claims[index];
            let (None, Some(address)) = (claim.address, claim.existing(evidence)) else { continue };
            // Balancers that are serving side by side go on doing so, whatever a typo says.
            let stays = evidence == Evidence::Kernel
                && self.others(index, address).next().is_some()
                && self.others(index, address).all(|other| common_port(claim, other).is_none());
            match self.why_unavailable(index, address).filter(|_| !stays) {
                None => self.grant(index, address),
                Some(_) if evidence == Evidence::Annotation => {}
                Some(why) => self.claims[index].why_evicted = Some(format!("{address} {why}")),
            }
        }
    }

    fn grant_named(&mut self) {
        for index in 0..self.claims.len() {
            let Some(address) = self.claims[index].named() else { continue };
            match self.why_unavailable(index, address) {
                None => self.grant(index, address),
                Some(why) => {
                    let why = format!("the requested address {address} {why}");
                    self.claims[index].why_unmet = Some(why);
                }
            }
        }
    }

    fn fill(&mut self, attempts: usize) {
        let mut exhausted = HashSet::new();
        for index in 0..self.claims.len() {
            let claim @ &Claim { owner, space, family, .. } = &self.claims[index];
            if !claim.takes_any() || claim.address.is_some() {
                continue;
            }
            let pool = (&space.network.name, family);
            let is_free = |address: &IpAddr| {
                !self.taken.contains_key(address)
                    && self.others(index, *address).next().is_none()
                    && self.why_unavailable(index, *address).is_none()
            };
            let attempts = if exhausted.contains(&pool) { 0 } else { attempts };
            match space.candidates(family, first_choice(owner)).take(attempts).find(is_free) {
                Some(address) => self.grant(index, address),
                None if attempts == 1 => {}
                None => {
                    exhausted.insert(pool);
                    self.claims[index].why_unmet = Some(why_no_address(claim));
                }
            }
        }
    }

    fn grant(&mut self, index: usize, address: IpAddr) {
        if let Some(old) = self.claims[index].address.replace(address) {
            self.holders.entry(old).or_default().retain(|holder| *holder != index);
        }
        self.holders.entry(address).or_default().push(index);
    }

    /// Yields the other claims that hold the address.
    fn others(&self, index: usize, address: IpAddr) -> impl Iterator<Item = &Claim<'a>> {
        let holders = self.holders.get(&address).into_iter().flatten();
        holders.filter(move |other| **other != index).map(|other| &self.claims[*other])
    }

    fn why_unavailable(&self, index: usize, address: IpAddr) -> Option<String> {
        let claim = &self.claims[index];
        let reserved = || self.reserved.get(&address).map(held_by);
        let conflict =
            |other: &Claim<'_>| why_not_shared(claim, other).map(|why| held_by(other.owner) + &why);
        let held = || self.others(index, address).find_map(conflict);
        claim.space.why_unusable(address).or_else(reserved).or_else(held)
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
    let (Some(ours), Some(theirs)) = (&claim.request.sharing, &holder.request.sharing) else {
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
    one.request.ports.iter().copied().find(|port| other.request.ports.contains(port))
}
