//! The changes that turn one ruleset into another, in an order that the kernel accepts.
//!
//! Counters and affinity sets that stay wanted are never deleted, so they keep their contents.

use super::{Change, Listing, Ruleset, SetKind};
use crate::forward::Name;

pub fn removal() -> Vec<Change> {
    // Adding first makes the deletion succeed whether or not the table exists.
    vec![Change::AddTable, Change::DeleteTable]
}

/// Returns the changes for a kernel that is known to hold `old`.
pub fn update(old: &Ruleset, new: &Ruleset) -> Vec<Change> {
    if new.chains.is_empty() {
        return if old.chains.is_empty() { Vec::new() } else { removal() };
    }
    let mut changes = Vec::new();
    if old.chains.is_empty() {
        changes.push(Change::AddTable);
    }
    for (name, chain) in &old.chains {
        if new.chains.get(name) != Some(chain) {
            changes.push(Change::FlushChain(name.clone()));
        }
    }
    for (name, set) in &old.sets {
        let Some(wanted) = new.sets.get(name) else { continue };
        let gone: Vec<_> = set.elements.difference(&wanted.elements).cloned().collect();
        if !gone.is_empty() {
            changes.push(Change::DeleteElements(name.clone(), gone));
        }
    }
    changes.extend(additions(old, new));
    changes.extend(deletions(old.sets.keys(), old.chains.keys(), old.counters.iter(), new));
    changes
}

/// Returns the changes for a kernel whose rules cannot be trusted: after a start, a failure or
/// outside interference.
pub fn reload(found: &Listing, new: &Ruleset) -> Vec<Change> {
    if new.chains.is_empty() {
        return if found.chains.is_empty() { Vec::new() } else { removal() };
    }
    let mut changes = vec![Change::AddTable, Change::FlushTable];
    for (name, set) in &new.sets {
        let is_filled_by_packets = matches!(set.kind, SetKind::Clients(_) | SetKind::Peers(_));
        if found.sets.contains(name) && !is_filled_by_packets {
            changes.push(Change::FlushSet(name.clone(), set.kind));
        }
    }
    changes.extend(additions(&Ruleset::default(), new));
    changes.extend(deletions(found.sets.iter(), found.chains.keys(), found.counters.keys(), new));
    changes
}

fn additions(old: &Ruleset, new: &Ruleset) -> Vec<Change> {
    let counters = new.counters.difference(&old.counters);
    let mut changes: Vec<_> = counters.cloned().map(Change::AddCounter).collect();
    for (name, set) in new.sets.iter().filter(|(name, _)| !old.sets.contains_key(*name)) {
        changes.push(Change::AddSet(name.clone(), set.family, set.kind));
    }
    for (name, chain) in new.chains.iter().filter(|(name, _)| !old.chains.contains_key(*name)) {
        changes.push(Change::AddChain(name.clone(), chain.hook));
    }
    for (name, chain) in &new.chains {
        if old.chains.get(name) != Some(chain) {
            changes
                .extend(chain.rules.iter().map(|rule| Change::AddRule(name.clone(), rule.clone())));
        }
    }
    for (name, set) in &new.sets {
        let added: Vec<_> = match old.sets.get(name) {
            Some(old) => set.elements.difference(&old.elements).cloned().collect(),
            None => set.elements.iter().cloned().collect(),
        };
        if !added.is_empty() {
            changes.push(Change::AddElements(name.clone(), added));
        }
    }
    changes
}

fn deletions<'a>(
    sets: impl Iterator<Item = &'a Name>,
    chains: impl Iterator<Item = &'a Name>,
    counters: impl Iterator<Item = &'a Name>,
    new: &Ruleset,
) -> Vec<Change> {
    let sets = sets.filter(|name| !new.sets.contains_key(*name)).cloned().map(Change::DeleteSet);
    let chains = chains.filter(|name| !new.chains.contains_key(*name)).cloned();
    let counters = counters.filter(|name| !new.counters.contains(*name)).cloned();
    sets.chain(chains.map(Change::DeleteChain)).chain(counters.map(Change::DeleteCounter)).collect()
}
