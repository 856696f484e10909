//! Which port of the private address leads to which pod.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use crate::model::Backend;

/// Hands out the ports of all clusters in turn, so that none is reused soon.
#[derive(Clone, Default)]
pub struct PrivatePorts {
    last: u16,
    taken: HashSet<u16>,
}

impl PrivatePorts {
    /// Frees all other ports.
    pub fn keep_only(&mut self, in_use: impl Iterator<Item = u16>) {
        self.taken = in_use.collect();
    }

    pub(super) fn release(&mut self, port: u16) {
        self.taken.remove(&port);
    }

    pub fn take(&mut self, range: RangeInclusive<u16>) -> Option<u16> {
        let later = (self.last + 1).max(*range.start())..=*range.end();
        self.last = later.chain(range).find(|port| self.taken.insert(*port))?;
        Some(self.last)
    }
}

pub type Leases = BTreeMap<Backend, Lease>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub port: u16,
    /// The proxy sends to the pod, or has done so. Otherwise only probes use the frontend.
    pub is_for_proxy: bool,
    /// When no upstream had the pod any more, or the proxy last had a connection to it after that.
    pub unused_since: Option<Instant>,
}
