//! Which names kindlb answers for, and who gets one that two objects claim.

use std::collections::HashMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::wanted::{TEST, WantedName};
use crate::model::text::shorten;
use crate::model::{
    Owner, Problem, Reason, Zone, ZoneEntry, ZoneName, is_in_domain, normal_host, push_unique,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NameSettings {
    /// The domains in which manifests may claim names, beside `.test`.
    pub domains: Vec<String>,
    /// A DNS server answers for the names, and so they may be wildcards.
    #[serde(default)]
    pub dns: bool,
}

/// One object's wish for one name.
#[derive(Debug)]
pub struct Claim {
    pub owner: Owner,
    pub wanted: WantedName,
    pub entry: ZoneEntry,
}

/// What has become of one owner's claims.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Naming {
    pub names: Vec<String>,
    pub problems: Vec<Problem>,
}

impl Claim {
    /// An owner that has no address claims nothing.
    pub fn all(
        owner: &Owner,
        entry: &ZoneEntry,
        names: impl Iterator<Item = WantedName>,
    ) -> Vec<Self> {
        let claim = |wanted| Self { owner: owner.clone(), wanted, entry: entry.clone() };
        if entry.for_machine.is_empty() { Vec::new() } else { names.map(claim).collect() }
    }
}

impl NameSettings {
    /// Returns the domains in which manifests may claim names.
    pub fn all_domains(&self) -> Vec<String> {
        [TEST.to_owned()].iter().chain(&self.domains).unique().cloned().collect()
    }

    pub fn allows(&self, name: &str) -> bool {
        (name != TEST && is_in_domain(name, TEST))
            || self.domains.iter().any(|domain| is_in_domain(name, domain))
    }

    /// Returns `None` for a name outside the domains. Charts are full of such names, so that is no problem.
    fn read(&self, given: &str) -> Option<Result<ZoneName, String>> {
        let name = normal_host(given.trim());
        if !self.allows(&name) {
            return None;
        }
        let shown = shorten(given, 80);
        if name.starts_with("*.") && !self.dns {
            return Some(Err(format!(
                "{shown} gets no name, because a hosts file has no wildcards; run kindlb with --dns"
            )));
        }
        Some(name.parse().map_err(|cause| format!("{shown:?} gets no name, because it {cause}")))
    }

    /// `before` decides between two objects that were created in the same second.
    pub fn resolve(&self, mut claims: Vec<Claim>, before: &Zone) -> (Zone, HashMap<Owner, Naming>) {
        let has_it = |claim: &Claim| {
            let held = claim.wanted.name.parse().ok().and_then(|name| before.get(&name));
            held.is_some_and(|held| held.for_machine == claim.entry.for_machine)
        };
        claims.sort_by_key(|claim| claim.wanted.created);
        let read: Vec<(&Claim, Result<ZoneName, String>)> = claims
            .iter()
            .filter_map(|claim| Some((claim, self.read(&claim.wanted.name)?)))
            .collect();
        let valid = read.iter().filter_map(|(claim, name)| Some((name.as_ref().ok()?, *claim)));
        let holders =
            valid.into_grouping_map().min_by_key(|_, claim| (claim.wanted.created, !has_it(claim)));
        let mut namings: HashMap<Owner, Naming> = HashMap::new();
        for (claim, name) in &read {
            let Naming { names, problems } = namings.entry(claim.owner.clone()).or_default();
            match name.as_ref().map(|name| (holders[name], name)) {
                Ok((holder, name)) if holder.entry.for_machine == claim.entry.for_machine => {
                    push_unique(names, name.to_string());
                }
                Ok((Claim { owner, .. }, name)) => {
                    let holder = format!("{} {owner}", owner.kind);
                    let cause =
                        format!("the name {name} leads to the older {holder}; change one of them");
                    push_unique(problems, Reason::NameConflict.because(cause));
                }
                Err(cause) => push_unique(problems, Reason::NameNotWritten.because(cause)),
            }
        }
        let entries = holders.into_iter().map(|(name, claim)| (name.clone(), claim.entry.clone()));
        (Zone(entries.collect()), namings)
    }
}
