//! Fetches a report for each sample, with no more in it than the rows need.

use std::mem;

use anyhow::Result;

use crate::daemon::reporter::Reporter;
use crate::model::{ObjectId, Owner, OwnerKind, Report, Watched};

/// The proxy counts an Ingress's traffic, so a report adds only its state. For each so many Ingresses,
/// the states are kept for one more sample.
const INGRESSES_PER_SAMPLE: usize = 200;
const MOST_REUSES: usize = 4;

pub struct Reports {
    watched: Watched,
    last: Report,
    /// How many more samples will reuse the Ingresses of `last`.
    reuses: usize,
}

impl Reports {
    pub fn new(watched: Watched) -> Self {
        Self { watched, last: Report::default(), reuses: 0 }
    }

    pub async fn next(&mut self, reporter: &Reporter) -> Result<&Report> {
        let mut report = reporter.partial_report(&|owner| self.needs(owner)).await?;
        if self.reuses > 0 {
            self.reuses -= 1;
            report.ingresses = mem::take(&mut self.last.ingresses);
        } else {
            self.reuses = (report.ingresses.len() / INGRESSES_PER_SAMPLE).min(MOST_REUSES);
        }
        self.last = report;
        Ok(&self.last)
    }

    fn needs(&self, owner: &Owner) -> bool {
        let may_use_it = |id: &ObjectId| id.kind.is_route() && id.cluster == owner.cluster;
        match (owner.kind, &self.watched) {
            (OwnerKind::Ingress, _) if self.reuses > 0 => false,
            (OwnerKind::Gateway, Watched::Named(ids)) if ids.iter().any(may_use_it) => true,
            _ => self.watched.includes(&owner.clone().into()),
        }
    }
}
