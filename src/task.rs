//! What background tasks share: wake-ups, a lock, deadlines and back-offs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

/// Tells one task that something may have changed. Several wake-ups count as one.
#[derive(Clone, Default)]
pub struct Wake(Arc<Notify>);

impl Wake {
    pub fn now(&self) {
        self.0.notify_one();
    }

    pub async fn wait(&self) {
        self.0.notified().await;
    }
}

/// A value that a task keeps current for others to read.
#[derive(Debug, Default)]
pub struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A task that ends when its handle is dropped.
pub type Task<T = ()> = AbortOnDropHandle<T>;

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    AbortOnDropHandle::new(tokio::spawn(work))
}

/// Work in the background that wakes its owner once the result can be collected.
pub struct Job<T = ()> {
    result: oneshot::Receiver<T>,
    _task: Task,
}

impl<T: Send + 'static> Job<T> {
    pub fn start(wake: &Wake, work: impl Future<Output = T> + Send + 'static) -> Self {
        let (sender, result) = oneshot::channel();
        let wake = wake.clone();
        let task = spawn(async move {
            sender.send(work.await).ok();
            wake.now();
        });
        Self { result, _task: task }
    }

    pub fn is_finished(&self) -> bool {
        !self.result.is_empty()
    }

    /// Returns the result if it is there, and only once.
    pub fn take(&mut self) -> Option<T> {
        self.result.try_recv().ok()
    }

    /// Waits for the result, which is `None` if the work has panicked.
    pub async fn finish(self) -> Option<T> {
        self.result.await.ok()
    }
}

/// Counts failures in a row, and doubles the delay with each.
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    /// Notes a failure, and returns how long to wait before the next attempt.
    pub fn fail(&mut self) -> Duration {
        let delay = self.first.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        delay.min(self.longest)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Reads tokio's clock, which tests pause, for code that keeps the standard library's instants.
pub fn now() -> std::time::Instant {
    Instant::now().into_std()
}

/// Sleeps until `deadline`, or for ever if there is none.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Ticks after each `period`. Ticks that were missed, as in a laptop's sleep, are not made up for.
pub fn ticks(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// Gives a remote call a deadline.
pub async fn within<T, E: Into<anyhow::Error>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    match tokio::time::timeout(limit, call).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(anyhow::anyhow!("no answer within {} s", limit.as_secs_f32())),
    }
}
