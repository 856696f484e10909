//! Source ranges: who may open a connection.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;

use super::text::join;
use super::{Family, stable_hash};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Sources {
    #[default]
    Anyone,
    /// An empty list admits nobody.
    Only(Ranges),
}

/// A list of ranges that all ports of a Service share. It is copied and compared in constant time,
/// so that a Service costs its ports plus its ranges, and not their product.
#[derive(Clone, Debug, Eq)]
pub struct Ranges {
    list: Arc<[IpNet]>,
    digest: u64,
}

impl Ranges {
    pub fn list(&self) -> &[IpNet] {
        &self.list
    }

    /// Returns a number that stands for the list, and is the same in every release.
    pub fn digest(&self) -> u64 {
        self.digest
    }
}

impl PartialEq for Ranges {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Sources {
    pub fn only(ranges: impl IntoIterator<Item = IpNet>) -> Self {
        let list: Arc<[IpNet]> = ranges.into_iter().sorted().dedup().collect();
        Self::Only(Ranges { digest: stable_hash(&join(list.iter(), ",")), list })
    }

    pub fn nobody() -> Self {
        Self::only([])
    }

    pub fn is_nobody(&self) -> bool {
        matches!(self, Self::Only(ranges) if ranges.list.is_empty())
    }

    pub fn admit(&self, client: IpAddr) -> bool {
        match self {
            Self::Anyone => true,
            Self::Only(ranges) => ranges.list.iter().any(|range| range.contains(&client)),
        }
    }

    pub fn of_family(&self, family: Family) -> Self {
        match self {
            Self::Anyone => Self::Anyone,
            Self::Only(ranges) => {
                Self::only(ranges.list.iter().copied().filter(|range| family.holds(range.addr())))
            }
        }
    }
}
