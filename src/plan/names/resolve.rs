//! Which names go into the hosts file, and who gets one that two objects claim.

use std::collections::HashMap;
use std::net::IpAddr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::wanted::{TEST, WantedName};
use crate::model::text::shorten;
use crate::model::{HostName, Hosts, Owner, Problem, Reason, push_unique};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NameSettings {
    /// The domains in which manifests may claim names, beside `.test`.
    pub domains: Vec<String>,
}

/// One object's wish for one name.
#[derive(Debug)]
pub struct Claim {
    pub owner: Owner,
    pub wanted: WantedName,
    pub addresses: Vec<IpAddr>,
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
        addresses: &[IpAddr],
        names: impl Iterator<Item = WantedName>,
    ) -> Vec<Self> {
        let claim = |wanted| Self { owner: owner.clone(), wanted, addresses: addresses.to_vec() };
        if addresses.is_empty() { Vec::new() } else { names.map(claim).collect() }
    }
}

impl NameSettings {
    pub fn allows(&self, name: &str) -> bool {
        let is_in =
            |domain: &str| name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
        is_in(TEST) || self.domains.iter().any(|domain| name == domain || is_in(domain))
    }

    /// Returns `None` for a name outside the domains. Charts are full of such names, so that is no problem.
    fn read(&self, given: &str) -> Option<Result<HostName, String>> {
        let name = given.trim().trim_end_matches('.').to_ascii_lowercase();
        if !self.allows(&name) {
            return None;
        }
        let shown = shorten(given, 80);
        if name.starts_with("*.") {
            return Some(Err(format!(
                "{shown} gets no name, because a hosts file has no wildcards; list each host that you need"
            )));
        }
        Some(name.parse().map_err(|cause| format!("{shown:?} gets no name, because it {cause}")))
    }

    /// `before` decides between two objects that were created in the same second.
    pub fn resolve(
        &self,
        mut claims: Vec<Claim>,
        before: &Hosts,
    ) -> (Hosts, HashMap<Owner, Naming>) {
        let has_it = |claim: &Claim| {
            let name = claim.wanted.name.parse::<HostName>();
            name.is_ok_and(|name| before.get(&name) == Some(&claim.addresses))
        };
        claims.sort_by_key(|claim| claim.wanted.created);
        let read: Vec<(&Claim, Result<HostName, String>)> = claims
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
                Ok((holder, name)) if holder.addresses == claim.addresses => {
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
        let hosts =
            holders.into_iter().map(|(name, claim)| (name.clone(), claim.addresses.clone()));
        (hosts.collect(), namings)
    }
}
