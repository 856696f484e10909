//! What all probes share, so that a thousand of them cost little more than a hundred.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::prober::Checker;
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

#[derive(Clone)]
pub struct Pacer {
    epoch: Instant,
    /// How many probes share the budget.
    paced: Shared<usize>,
    /// Only a few probes may be eager, so that many new Services cause no storm.
    eager: Arc<Semaphore>,
    attempts: Arc<Semaphore>,
    first_verdicts: Arc<Semaphore>,
    /// kube-proxy programs all new Services at once, so one probe's success wakes the others to retry.
    success: Arc<Notify>,
    last_success: Shared<Option<Instant>>,
    hosts: Shared<HashMap<IpAddr, Weak<Host>>>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            epoch: Instant::now(),
            paced: Shared::default(),
            eager: Arc::new(Semaphore::new(EAGER_PROBES)),
            attempts: Arc::new(Semaphore::new(ATTEMPTS_AT_ONCE)),
            first_verdicts: Arc::new(Semaphore::new(FIRST_VERDICTS_AT_ONCE)),
            success: Arc::default(),
            last_success: Shared::default(),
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
    pub fn round(&self, prober: &impl Checker) -> Duration {
        let probes = *self.paced.lock();
        let per_second = if prober.is_local() { 8 + probes / 64 } else { 2 + probes / 256 };
        Duration::from_secs(probes.div_ceil(per_second) as u64)
    }

    /// Rounds up to a whole second of a clock that all probes share, so that they wake the process together.
    pub fn tick_after(&self, pause: Duration) -> Instant {
        let due = Instant::now() + pause - self.epoch;
        self.epoch + Duration::from_secs(due.as_secs() + u64::from(due.subsec_nanos() > 0))
    }

    pub async fn attempt_permit(&self) -> SemaphorePermit<'_> {
        self.attempts.acquire().await.expect("the semaphore is never closed")
    }

    pub async fn first_verdict_permit(&self) -> SemaphorePermit<'_> {
        self.first_verdicts.acquire().await.expect("the semaphore is never closed")
    }

    /// Pauses after a failure. The longer ago `since` is, the longer the pause, up to `longest`.
    pub async fn retry(&self, since: Instant, longest: Duration) {
        let eager = self.eager.try_acquire().ok().filter(|_| since.elapsed() < EAGER_FOR);
        let backoff = (since.elapsed() / 5).min(longest).max(SECOND);
        timeout(if eager.is_some() { EAGER_INTERVAL } else { backoff }, self.success.notified())
            .await
            .ok();
    }

    pub fn succeeded(&self) {
        let mut last = self.last_success.lock();
        if last.is_none_or(|last| last.elapsed() > SUCCESS_BROADCAST_INTERVAL) {
            *last = Some(Instant::now());
            self.success.notify_waiters();
        }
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
    pub alarm: Notify,
    last_alarm: Shared<Option<Instant>>,
    is_silent: Shared<bool>,
}

impl Host {
    /// Tells whether one of the node's ports has timed out, and none has answered since.
    pub fn is_silent(&self) -> bool {
        *self.is_silent.lock()
    }

    pub fn mark_answering(&self) {
        *self.is_silent.lock() = false;
    }

    pub fn mark_silent(&self) {
        *self.is_silent.lock() = true;
        let mut last = self.last_alarm.lock();
        if last.is_none_or(|last| last.elapsed() > ALARM_INTERVAL) {
            *last = Some(Instant::now());
            self.alarm.notify_waiters();
        }
    }
}
