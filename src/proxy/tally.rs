//! The counts and response times that `kindlb top` shows, in a form that can be added up.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::model::Owner;

/// Each doubling of the time has 2^4 buckets, so a percentile is off by at most 3%.
const PRECISION_BITS: u32 = 4;

/// What the proxy has carried for each balancer, by route. The unmatched route has the empty name.
#[derive(Debug, Default)]
pub struct Tallies(HashMap<Owner, HashMap<Arc<str>, RouteTally>>);

#[derive(Debug, Default)]
pub struct RouteTally {
    /// What the clients saw.
    pub total: Tally,
    /// Each attempt, by the private frontend that it went to.
    pub endpoints: HashMap<SocketAddr, Tally>,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub connections: u64,
    pub requests: u64,
    pub errors: u64,
    /// A histogram of microseconds, which ends with its last bucket in use.
    buckets: Vec<u32>,
}

impl Tallies {
    /// Allocates only for a route's first use.
    pub fn update(
        &mut self,
        owner: &Owner,
        route: Option<&Arc<str>>,
        change: impl FnOnce(&mut RouteTally),
    ) {
        let name = route.map_or("", Arc::as_ref);
        if let Some(known) = self.0.get_mut(owner).and_then(|routes| routes.get_mut(name)) {
            return change(known);
        }
        let routes = self.0.entry(owner.clone()).or_default();
        change(routes.entry(route.cloned().unwrap_or_default()).or_default());
    }

    pub fn merge(&mut self, other: &Self) {
        for (owner, routes) in &other.0 {
            for (route, tally) in routes {
                self.update(owner, Some(route), |own| own.merge(tally));
            }
        }
    }

    /// Adds up all routes of a balancer.
    pub fn of_balancer(&self, owner: &Owner) -> RouteTally {
        let mut sum = RouteTally::default();
        self.0.get(owner).into_iter().flatten().for_each(|(_, tally)| sum.merge(tally));
        sum
    }

    pub fn of_route(&self, owner: &Owner, route: &str) -> Option<&RouteTally> {
        self.0.get(owner)?.get(route)
    }
}

impl RouteTally {
    pub fn endpoint(&mut self, frontend: SocketAddr) -> &mut Tally {
        self.endpoints.entry(frontend).or_default()
    }

    pub fn merge(&mut self, other: &Self) {
        self.total.merge(&other.total);
        for (frontend, tally) in &other.endpoints {
            self.endpoint(*frontend).merge(tally);
        }
    }
}

impl Tally {
    pub fn add_connection(&mut self, has_failed: bool) {
        self.connections += 1;
        self.errors += u64::from(has_failed);
    }

    pub fn add_request(&mut self, time: Duration, has_failed: bool) {
        self.requests += 1;
        self.errors += u64::from(has_failed);
        let bucket = bucket_of(time.as_micros().try_into().unwrap_or(u32::MAX));
        self.grow_to(bucket + 1);
        self.buckets[bucket] = self.buckets[bucket].saturating_add(1);
    }

    pub fn merge(&mut self, other: &Self) {
        self.connections += other.connections;
        self.requests += other.requests;
        self.errors += other.errors;
        self.grow_to(other.buckets.len());
        for (own, count) in self.buckets.iter_mut().zip(&other.buckets) {
            *own = own.saturating_add(*count);
        }
    }

    fn grow_to(&mut self, buckets: usize) {
        if self.buckets.len() < buckets {
            self.buckets.resize(buckets, 0);
        }
    }

    /// Returns the time within which this share of the requests was answered, if there were any.
    pub fn percentile(&self, percent: u64) -> Option<Duration> {
        let (rank, mut seen) = ((self.requests * percent).div_ceil(100), 0);
        let bucket = self.buckets.iter().position(|count| {
            seen += u64::from(*count);
            seen >= rank
        })?;
        Some(Duration::from_micros(middle_of(bucket)))
    }
}

fn bucket_of(micros: u32) -> usize {
    let shift = micros.max(1).ilog2().saturating_sub(PRECISION_BITS);
    ((shift << PRECISION_BITS) + (micros >> shift)) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
    let first = (bucket - (shift << PRECISION_BITS)) << shift;
    first + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_kept_to_within_three_percent() {
        for micros in (0..100_000).chain([5_000_000, u32::MAX]) {
            let error = middle_of(bucket_of(micros)).abs_diff(micros.into());
            assert!(error * 32 <= micros.into(), "{micros} is off by {error}");
        }
    }

    #[test]
    fn percentiles_are_those_of_all_threads_together() {
        let (mut fast, mut slow) = (Tally::default(), Tally::default());
        assert_eq!(fast.percentile(50), None);
        (0..98).for_each(|_| fast.add_request(Duration::from_micros(20), false));
        (0..2).for_each(|_| slow.add_request(Duration::from_secs(1), true));
        fast.merge(&slow);
        assert_eq!((fast.requests, fast.errors), (100, 2));
        assert_eq!(fast.percentile(50), Some(Duration::from_micros(20)));
        assert_eq!(fast.percentile(99).unwrap().as_millis(), 999);
    }
}
