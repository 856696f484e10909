//! Limits that keep one Service from harming the rest. A Service past one gets an Event, and the others go on.

use std::collections::{BTreeMap, BTreeSet};

pub const SERVICES_PER_CLUSTER: usize = 20_000;
/// Each port has its own chain, and docs/benchmarks.md shows what 16,384 would cost all other Services.
pub const PORTS_PER_SERVICE: usize = 1_000;
pub const SOURCE_RANGES: usize = 1_000;
pub const NAMES_PER_SERVICE: usize = 64;
pub const ADDRESSES_PER_NAME: usize = 64;
pub const ANNOTATION_BYTES: usize = 64 * 1024;
pub const ROUTES_PER_GATEWAY: usize = 10_000;
pub const RETRIES: u32 = 256;

/// Admits only the oldest of some objects, once there are more than a limit.
#[derive(Clone)]
pub struct Quota<K> {
    created: BTreeMap<K, i64>,
    refused: BTreeSet<K>,
}

impl<K> Default for Quota<K> {
    fn default() -> Self {
        Self { created: BTreeMap::new(), refused: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Quota<K> {
    /// Notes when an object was created or, for `None`, that it no longer counts.
    pub fn set(&mut self, key: &K, created: Option<i64>) {
        match created {
            Some(created) => self.created.insert(key.clone(), created),
            None => self.created.remove(key),
        };
    }

    /// Decides anew who is admitted, and returns the objects for which that has changed.
    pub fn settle(&mut self, limit: usize) -> Vec<K> {
        let mut refused = BTreeSet::new();
        if self.created.len() > limit {
            let mut by_age =
                Vec::from_iter(self.created.iter().map(|(key, created)| (created, key)));
            by_age.sort();
            refused.extend(by_age[limit..].iter().map(|(_, key)| (*key).clone()));
        }
        let before = std::mem::replace(&mut self.refused, refused);
        before.symmetric_difference(&self.refused).cloned().collect()
    }

    pub fn admits(&self, key: &K) -> bool {
        !self.refused.contains(key)
    }
}
