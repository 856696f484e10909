//! Which port of the private address leads to which pod.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use crate::model::Backend;

pub(super) const PORTS: RangeInclusive<u16> = 10_000..=60_000;

/// Hands out the ports of all clusters in turn, so that none is reused soon.
#[derive(Clone, Default)]
pub struct PrivatePorts {
    last: u16,
    taken: HashSet<u16>,
}

impl PrivatePorts {
    /// Frees the ports of the clusters that have gone.
    pub fn keep_only<'a>(&mut self, leases: impl Iterator<Item = &'a Leases>) {
        self.taken = leases.flat_map(Leases::values).map(|lease| lease.port).collect();
    }

    pub(super) fn release(&mut self, port: u16) {
        self.taken.remove(&port);
    }

    pub(super) fn take(&mut self) -> Option<u16> {
        let later = (self.last + 1).max(*PORTS.start())..=*PORTS.end();
        self.last = later.chain(PORTS).find(|port| !self.taken.contains(port))?;
        self.taken.insert(self.last);
        Some(self.last)
    }
}

pub type Leases = BTreeMap<Backend, Lease>;

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub port: u16,
    /// When no upstream had the pod any more, or the proxy last had a connection to it after that.
    pub unused_since: Option<Instant>,
}
