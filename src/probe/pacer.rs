//! What all probes share, so that a thousand of them cost little more than a hundred.
//!
//! Up to 40 probes run every 5 s. Beyond that each port and pod is tried every 7 s, and the nodes of one
//! NodePort take turns. Health checks under the policy Local share a smaller budget, so that a round takes
//! 19 s for 200 probes and 52 s for 2,000.
//!
//! A probe runs sooner after a change to its Service or the endpoints. It runs at once when another port of
//! the same node falls silent, or another probe of the same app fails.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::time::{Instant, timeout};

use super::prober::Prober;
use crate::model::Vantage;
use crate::task::Shared;

pub const SECOND: Duration = Duration::from_secs(1);
/// The retry interval while success is expected any moment, as for a new Service or pod.
const EAGER_INTERVAL: Duration = Duration::from_millis(25);
pub const EAGER_PROBES: usize = 4;
const EAGER_FOR: Duration = Duration::from_secs(5);
const SUCCESS_BROADCAST_INTERVAL: Duration = Duration::from_millis(100);
/// Each attempt holds a descriptor, or a process in a container, until it is answered.
const ATTEMPTS_AT_ONCE: usize = 384;
/// A first verdict takes several attempts, and a thousand new ports may be waiting for kube-proxy.
pub const FIRST_VERDICTS_AT_ONCE: usize = 16;
/// Confirming a timeout holds seven attempts for seconds. More of those would keep all other probes waiting.
const SILENCES_AT_ONCE: usize = 24;
const ALARM_INTERVAL: Duration = Duration::from_secs(3);
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
/// Each port and pod is tried this often. Confirming a timeout takes 2.7 s more, so a change shows within 10 s.
const LONGEST_ROUND: Duration = Duration::from_secs(7);
/// Beyond these rates that round grows. A probe costs ten times as much in a container, where it is a process.
const MOST_PER_SECOND: usize = 160;
const MOST_PER_SECOND_IN_CONTAINER: usize = 16;
/// Whatever blocks a client's path mostly blocks all fronts, and then any one of them raises the alarm.
const PATHS_PER_SECOND: usize = 2;

/// How many probes share the budget.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub paced: usize,
    /// The ports and pods that those probes are for.
    pub subjects: usize,
    pub paths: usize,
}

/// Probes that tend to fail together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum GroupKey {
    Host(IpAddr),
    Team(u64),
    Paths(Vantage),
}

pub struct Pacer {
    epoch: Instant,
    load: Shared<Load>,
    /// Only a few probes may be eager, so that many new Services cause no storm.
    eager: Semaphore,
    pub attempts: Semaphore,
    pub first_verdicts: Semaphore,
    pub silences: Semaphore,
    /// kube-proxy programs all new Services at once, so one probe's success wakes the others to retry.
    success: Broadcast,
    groups: Shared<HashMap<GroupKey, Weak<Group>>>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            epoch: Instant::now(),
            load: Shared::default(),
            eager: Semaphore::new(EAGER_PROBES),
            attempts: Semaphore::new(ATTEMPTS_AT_ONCE),
            first_verdicts: Semaphore::new(FIRST_VERDICTS_AT_ONCE),
            silences: Semaphore::new(SILENCES_AT_ONCE),
            success: Broadcast::default(),
            groups: Shared::default(),
        }
    }
}

impl Pacer {
    pub fn share_among(&self, load: Load) {
        *self.load.lock() = load;
    }

    /// Returns how long one attempt of every paced probe takes within the budget.
    pub fn round(&self, prober: &Prober) -> Duration {
        let probes = self.load.lock().paced;
        let per_second = if prober.is_local() { 8 + probes / 64 } else { 2 + probes / 256 };
        Duration::from_secs(probes.div_ceil(per_second) as u64)
    }

    /// Returns how often a port is tried on one of `among` nodes. One of them is always tried in time.
    pub fn port_round(&self, prober: &Prober, among: u16) -> Duration {
        let most = if prober.is_local() { MOST_PER_SECOND } else { MOST_PER_SECOND_IN_CONTAINER };
        let affordable = Duration::from_secs(self.load.lock().subjects.div_ceil(most) as u64);
        let longest = LONGEST_ROUND.max(affordable) * among.into();
        self.round(prober).clamp(SHORTEST_ROUND, longest)
    }

    pub fn path_round(&self) -> Duration {
        let seconds = self.load.lock().paths.div_ceil(PATHS_PER_SECOND);
        Duration::from_secs(seconds as u64).max(SHORTEST_ROUND)
    }

    /// Returns the next tick that lies `offset` seconds into a round.
    pub fn tick_in_round(&self, round: Duration, offset: u64) -> Instant {
        let first = (self.tick_near(SECOND) - self.epoch).as_secs();
        let round = round.as_secs();
        self.epoch + Duration::from_secs(first + (offset % round + round - first % round) % round)
    }

    /// Rounds to the nearest whole second of a clock that all probes share, so that they wake the process together.
    pub fn tick_near(&self, pause: Duration) -> Instant {
        let due = Instant::now() + (pause - SECOND / 2) - self.epoch;
        self.epoch + Duration::from_secs(due.as_secs() + u64::from(due.subsec_nanos() > 0))
    }

    /// Pauses after a failure. The longer ago `since` is, the longer the pause, up to `longest`.
    pub async fn retry(&self, since: Instant, longest: Duration) {
        let eager = self.eager.try_acquire().ok().filter(|_| since.elapsed() < EAGER_FOR);
        let backoff = (since.elapsed() / 5).min(longest).max(SECOND);
        let pause = if eager.is_some() { EAGER_INTERVAL } else { backoff };
        timeout(pause, self.success.waiters.notified()).await.ok();
    }

    pub fn succeeded(&self) {
        self.success.send(SUCCESS_BROADCAST_INTERVAL);
    }

    pub fn group(&self, key: GroupKey) -> Arc<Group> {
        let mut groups = self.groups.lock();
        if let Some(known) = groups.get(&key).and_then(Weak::upgrade) {
            return known;
        }
        // Dropping the unused groups only before the map would grow keeps the cost of one change constant.
        if groups.len() == groups.capacity() {
            groups.retain(|_, group| group.strong_count() > 0);
        }
        let group = Arc::default();
        groups.insert(key, Arc::downgrade(&group));
        group
    }
}

/// State shared by a group of probes. A round may take a minute, but one of them runs every few
/// seconds. When that one fails, all the others are checked at once.
#[derive(Default)]
pub struct Group {
    pub alarm: Broadcast,
    /// One of the probes has timed out, and none has had an answer since.
    pub is_silent: Shared<bool>,
    /// Among probes that fail, the one that holds this is repeated often.
    pub scout: Mutex<()>,
}

impl Group {
    pub async fn until_silent(&self) {
        while !*self.is_silent.lock() {
            self.alarm.waiters.notified().await;
        }
    }

    pub fn raise_alarm(&self) {
        self.alarm.send(ALARM_INTERVAL);
    }
}

/// Wakes all its waiters, but not too often.
#[derive(Default)]
pub struct Broadcast {
    pub waiters: Notify,
    last: Shared<Option<Instant>>,
}

impl Broadcast {
    fn send(&self, interval: Duration) {
        let mut last = self.last.lock();
        if last.is_none_or(|last| last.elapsed() > interval) {
            *last = Some(Instant::now());
            self.waiters.notify_waiters();
        }
    }
}
