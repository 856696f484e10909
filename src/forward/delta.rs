//! The difference between two states of a kernel, cut down so that an edit costs the same among any
//! number of frontends.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::site::Segment;
use crate::model::{Front, changed_keys};

/// The rules and routes for `old` and `new` differ exactly as those for the whole states do.
pub struct Delta {
    pub old: Vec<Segment>,
    pub new: Vec<Segment>,
    /// The fronts that differ, or `None` if the segments are whole and every front counts as changed.
    pub fronts: Option<BTreeSet<Front>>,
}

impl Delta {
    pub fn whole(old: &[Segment], new: &[Segment]) -> Self {
        Self { old: old.to_vec(), new: new.to_vec(), fronts: None }
    }

    /// Keeps only the addresses at which a frontend differs. A site is part of every frontend's rules.
    pub fn between(old: &[Segment], new: &[Segment]) -> Self {
        if !old.iter().map(|segment| &segment.site).eq(new.iter().map(|segment| &segment.site)) {
            return Self::whole(old, new);
        }
        let pairs = old.iter().zip(new);
        let fronts: BTreeSet<Front> = pairs
            .flat_map(|(old, new)| changed_keys(&old.frontends, &new.frontends))
            .copied()
            .collect();
        let addresses: BTreeSet<IpAddr> = fronts.iter().map(|front| front.address).collect();
        let excerpt = |segment: &Segment| Segment {
            site: segment.site.clone(),
            frontends: segment.frontends.excerpt(&addresses),
        };
        Self {
            old: old.iter().map(excerpt).collect(),
            new: new.iter().map(excerpt).collect(),
            fronts: Some(fronts),
        }
    }

    pub fn includes(&self, front: &Front) -> bool {
        self.fronts.as_ref().is_none_or(|fronts| fronts.contains(front))
    }
}
