//! Counts each client's requests, for the rate limits of all rules.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;

/// The limits of one Ingress, for each client's address.
#[derive(Clone, Debug, Default, Hash)]
pub struct Limits {
    pub rates: Vec<Rate>,
    /// The most requests in progress at once.
    pub concurrent: Option<usize>,
}

/// A leaky bucket, as in nginx's `limit_req` with `nodelay`.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Rate {
    /// The time in which one request leaks away.
    pub interval: Duration,
    /// So many requests may come early.
    pub burst: u32,
}

#[derive(Default)]
pub struct Limiter(Mutex<Clients>);

#[derive(Default)]
struct Clients {
    by_zone_and_address: HashMap<(u64, IpAddr), Usage>,
    /// How many were left when the idle ones were last dropped.
    active: usize,
}

#[derive(Default)]
struct Usage {
    /// When each bucket will be empty.
    empty_at: Vec<Instant>,
    /// Each request in progress holds a clone.
    in_progress: Arc<()>,
}

impl Limiter {
    /// Returns what the request must hold until it has ended, or else which limit it exceeds. A
    /// request that is turned away counts for nothing.
    pub fn admit(
        &self,
        zone: u64,
        client: IpAddr,
        limits: &Limits,
        now: Instant,
    ) -> Result<Arc<()>, &'static str> {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        clients.drop_idle(now);
        let usage = clients.by_zone_and_address.entry((zone, client)).or_default();
        usage.empty_at.resize(limits.rates.len(), now);
        let is_full = |(rate, empty_at): (&Rate, &Instant)| {
            empty_at.saturating_duration_since(now) > rate.interval.saturating_mul(rate.burst)
        };
        if limits.rates.iter().zip(&usage.empty_at).any(is_full) {
            return Err("rate of requests");
        }
        if limits.concurrent.is_some_and(|most| Arc::strong_count(&usage.in_progress) > most) {
            return Err("requests at once");
        }
        for (rate, empty_at) in limits.rates.iter().zip(&mut usage.empty_at) {
            *empty_at = now.max(*empty_at) + rate.interval;
        }
        Ok(usage.in_progress.clone())
    }
}

impl Clients {
    /// Runs only when the map has doubled, so that its cost for each request is constant.
    fn drop_idle(&mut self, now: Instant) {
        if self.by_zone_and_address.len() > (2 * self.active).max(1024) {
            self.by_zone_and_address.retain(|_, usage| {
                Arc::strong_count(&usage.in_progress) > 1
                    || usage.empty_at.iter().any(|at| *at > now)
            });
            self.active = self.by_zone_and_address.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_takes_its_burst_and_one_more_and_then_one_for_each_interval() {
        let rate = Rate { interval: Duration::from_secs(1), burst: 2 };
        let (limiter, limits) =
            (Limiter::default(), Limits { rates: vec![rate], concurrent: None });
        let start = Instant::now();
        let admitted = |client: u8, millis: u64| {
            let (client, now) = ([10, 0, 0, client].into(), start + Duration::from_millis(millis));
            (0..9).filter(|_| limiter.admit(0, client, &limits, now).is_ok()).count()
        };
        assert_eq!([0, 900, 1000, 60_000].map(|millis| admitted(1, millis)), [3, 0, 1, 3]);
        assert_eq!(admitted(2, 60_000), 3);
    }

    #[test]
    fn idle_clients_are_forgotten_and_a_request_in_progress_is_not() {
        let (limiter, limits) = (Limiter::default(), Limits { rates: vec![], concurrent: Some(1) });
        let admit =
            |client: u32| limiter.admit(0, client.to_be_bytes().into(), &limits, Instant::now());
        let first = admit(0).unwrap();
        (1..5000).for_each(|client| drop(admit(client).unwrap()));
        assert!(limiter.0.lock().unwrap().by_zone_and_address.len() < 2000);
        assert_eq!(admit(0), Err("requests at once"));
        drop(first);
        assert!(admit(0).is_ok());
    }
}
