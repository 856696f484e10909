//! A deadline for each of many things, in the order in which they are due.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

#[derive(Clone)]
pub struct Deadlines<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Deadlines<K> {
    /// Replaces the key's deadline or, for `None`, removes it.
    pub fn set(&mut self, key: &K, deadline: Option<Instant>) {
        if let Some(old) = self.by_key.remove(key) {
            self.by_time.remove(&(old, key.clone()));
        }
        if let Some(deadline) = deadline {
            self.by_key.insert(key.clone(), deadline);
            self.by_time.insert((deadline, key.clone()));
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    /// Removes and returns a key whose deadline has come.
    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        let (_, key) = self.by_time.first().filter(|(deadline, _)| *deadline <= now)?.clone();
        self.set(&key, None);
        Some(key)
    }
}

/// Moves a deadline forward to `due`, unless it is sooner already.
pub fn bring_forward(deadline: &mut Option<Instant>, due: Instant) {
    *deadline = Some(deadline.map_or(due, |other| other.min(due)));
}
