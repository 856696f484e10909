//! What all probes share, so that a thousand of them cost little more than a hundred.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout};

use super::prober::Prober;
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
const ALARM_INTERVAL: Duration = Duration::from_secs(5);

pub struct Pacer {
    epoch: Instant,
    /// How many probes share the budget.
    paced: Shared<usize>,
    /// Only a few probes may be eager, so that many new Services cause no storm.
    eager: Semaphore,
    pub attempts: Semaphore,
    pub first_verdicts: Semaphore,
    /// kube-proxy programs all new Services at once, so one probe's success wakes the others to retry.
    success: Broadcast,
    hosts: Shared<HashMap<IpAddr, Weak<Host>>>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            epoch: Instant::now(),
            paced: Shared::default(),
            eager: Semaphore::new(EAGER_PROBES),
            attempts: Semaphore::new(ATTEMPTS_AT_ONCE),
            first_verdicts: Semaphore::new(FIRST_VERDICTS_AT_ONCE),
            success: Broadcast::default(),
            hosts: Shared::default(),
        }
    }
}

impl Pacer {
    pub fn share_among(&self, probes: usize) {
        *self.paced.lock() = probes;
        self.hosts.lock().retain(|_, host| host.strong_count() > 0);
    }

    /// Returns how long one attempt of every paced probe takes within the budget.
    pub fn round(&self, prober: &Prober) -> Duration {
        let probes = *self.paced.lock();
        let per_second = if prober.is_local() { 8 + probes / 64 } else { 2 + probes / 256 };
        Duration::from_secs(probes.div_ceil(per_second) as u64)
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

    pub fn host(&self, address: IpAddr) -> Arc<Host> {
        let mut hosts = self.hosts.lock();
        let host = hosts.get(&address).and_then(Weak::upgrade).unwrap_or_default();
        hosts.insert(address, Arc::downgrade(&host));
        host
    }
}

/// State shared by the probes of one address. A round may take a minute, but some port of each node is
/// probed every second or two. When one times out, all the others are checked at once.
#[derive(Default)]
pub struct Host {
    pub alarm: Broadcast,
    /// One of the node's ports has timed out, and none has answered since.
    pub is_silent: Shared<bool>,
}

impl Host {
    pub fn mark_silent(&self) {
        *self.is_silent.lock() = true;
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
