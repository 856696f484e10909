//! Splits a transaction that is too large for one netlink message.
//!
//! In a user namespace a netlink socket's buffer cannot be raised beyond `net.core.wmem_max`, which
//! is 208 KiB by default, and a transaction has to fit into it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Change, Element, SetKind, Step};
use crate::forward::Name;

/// A rule with the longest names takes about 1.2 KiB, so this many always fit.
const CHANGES_PER_PIECE: usize = 128;
/// This many elements are no larger than the longest rule.
const ELEMENTS_PER_CHANGE: usize = 4;

/// Returns transactions that have the effect of `changes` when they are made in order.
///
/// A chain is emptied and filled again within one piece, so no packet meets it half done. Only a
/// reload has a gap, in which the ports that are not yet back in their map are refused.
pub fn cut(changes: Vec<Change>) -> Vec<Vec<Change>> {
    let flushes_table = changes.contains(&Change::FlushTable);
    let (mut declarations, mut deletions) = (Vec::new(), Vec::new());
    let mut chains: BTreeMap<Name, Vec<Change>> = BTreeMap::new();
    let mut sets: BTreeMap<Name, Vec<Change>> = BTreeMap::new();
    for change in changes {
        if flushes_table && let Change::AddChain(name, _) | Change::DeleteChain(name) = &change {
            chains.insert(name.clone(), vec![Change::FlushChain(name.clone())]);
        }
        match change {
            Change::FlushTable => {}
            Change::AddTable
            | Change::DeleteTable
            | Change::AddChain(..)
            | Change::AddSet(..)
            | Change::AddCounter(_) => declarations.push(change),
            Change::FlushChain(ref name) | Change::AddRule(ref name, _) => {
                chains.entry(name.clone()).or_default().push(change);
            }
            Change::FlushSet(ref name, _) => sets.entry(name.clone()).or_default().push(change),
            Change::AddElements(name, all) => {
                let add = |few: &[_]| Change::AddElements(name.clone(), few.to_vec());
                let small = all.chunks(ELEMENTS_PER_CHANGE).map(add);
                sets.entry(name.clone()).or_default().extend(small);
            }
            Change::DeleteElements(name, all) => {
                let delete = |few: &[_]| Change::DeleteElements(name.clone(), few.to_vec());
                let small = all.chunks(ELEMENTS_PER_CHANGE).map(delete);
                sets.entry(name.clone()).or_default().extend(small);
            }
            Change::DeleteSet(_) | Change::DeleteChain(_) | Change::DeleteCounter(_) => {
                deletions.push(change);
            }
        }
    }

    // Source ranges must be complete before a frontend checks them, or it would turn its clients away.
    let (ranges, other_sets): (Vec<_>, Vec<_>) =
        sets.into_values().partition(|changes| changes.iter().any(is_about_ranges));
    let jumped_to: BTreeSet<Name> = chains.values().flatten().filter_map(jump_target).collect();
    let (callees, callers): (Vec<_>, Vec<_>) =
        chains.into_iter().partition(|(name, _)| jumped_to.contains(name));
    let chains = callees.into_iter().chain(callers).map(|(_, changes)| changes);

    let mut pieces: Vec<Vec<Change>> = Vec::new();
    let groups = [declarations].into_iter().chain(ranges).chain(chains);
    for group in groups.chain(other_sets).chain([deletions]) {
        match pieces.last_mut() {
            Some(last) if last.len() + group.len() <= CHANGES_PER_PIECE => last.extend(group),
            _ => pieces.extend(group.chunks(CHANGES_PER_PIECE).map(<[Change]>::to_vec)),
        }
    }
    pieces
}

fn is_about_ranges(change: &Change) -> bool {
    match change {
        Change::FlushSet(_, kind) => *kind == SetKind::Ranges,
        Change::AddElements(_, elements) => matches!(elements.first(), Some(Element::Range(_))),
        _ => false,
    }
}

fn jump_target(change: &Change) -> Option<Name> {
    let Change::AddRule(_, rule) = change else { return None };
    let Some(Step::Jump(target) | Step::Goto(target)) = rule.steps.last() else { return None };
    Some(target.clone())
}
