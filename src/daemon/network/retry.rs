//! When a network or a pool that has failed is tried again. Starting a container is too dear for every pass.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::engine::EngineAway;
use crate::error::explain;
use crate::task::Backoff;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// Asking an absent engine costs next to nothing, and every change waits until it has been found again.
const ENGINE_RETRY: Duration = Duration::from_millis(500);

pub struct Retry {
    backoff: Backoff,
    /// `None` unless the last attempt has failed.
    pub due: Option<Instant>,
    error: Option<String>,
}

impl Default for Retry {
    fn default() -> Self {
        Self { backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY), due: None, error: None }
    }
}

impl Retry {
    pub fn may_try(&self) -> bool {
        self.due.is_none_or(|due| due <= Instant::now())
    }

    /// Says what has failed, once that is worth telling.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Allows an attempt at once, because what made the last one fail may have changed.
    pub fn start_afresh(&mut self) {
        self.backoff.reset();
        self.due = None;
    }

    /// A single failure is not worth telling. It is usually a container or a network that is just
    /// going, or a UDP port that another program happens to have.
    pub fn fail(&mut self, error: String) {
        self.due = Some(Instant::now() + self.backoff.fail());
        if self.backoff.failures() > 1 {
            self.error = Some(error);
        }
    }

    /// Takes in an attempt to serve the network, and logs what is news.
    pub fn note(&mut self, network: &str, outcome: &Result<()>) {
        let Err(error) = outcome else {
            if self.error.take().is_some() {
                tracing::info!("network {network}: working again");
            }
            return self.start_afresh();
        };
        tracing::debug!("network {network}: {error:#}");
        if error.is::<EngineAway>() {
            self.due = Some(Instant::now() + ENGINE_RETRY);
            return;
        }
        let logged = self.error.clone();
        self.fail(format!("network {network}: {}", explain(error)));
        if let Some(error) = self.error.as_ref().filter(|_| self.error != logged) {
            tracing::warn!("{error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    /// Fails, waits until the next attempt is allowed, and returns that wait in milliseconds.
    async fn fail(retry: &mut Retry, error: anyhow::Error) -> u128 {
        let started = Instant::now();
        retry.note("kind", &Err(error));
        assert!(!retry.may_try());
        tokio::time::sleep_until(retry.due.unwrap()).await;
        assert!(retry.may_try());
        started.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_doubles_up_to_ten_seconds_and_starts_afresh_after_a_success() {
        let mut retry = Retry::default();
        for expected in [250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000] {
            assert_eq!(fail(&mut retry, anyhow!("no")).await, expected);
        }
        retry.note("kind", &Ok(()));
        assert_eq!((retry.due, retry.error()), (None, None));
        assert_eq!(fail(&mut retry, anyhow!("no")).await, 250);
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_absence_of_the_engine_does_not_delay_the_recovery() {
        let mut retry = Retry::default();
        for _ in 0..10 {
            assert!(fail(&mut retry, EngineAway.into()).await <= 500);
        }
        assert_eq!(fail(&mut retry, anyhow!("no")).await, 250);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_second_failure_is_a_fault_and_an_absent_engine_never_is() {
        let mut retry = Retry::default();
        fail(&mut retry, anyhow!("no image")).await;
        assert_eq!(retry.error(), None);
        fail(&mut retry, EngineAway.into()).await;
        assert_eq!(retry.error(), None);
        fail(&mut retry, anyhow!("no image")).await;
        assert_eq!(retry.error(), Some("network kind: no image"));
    }
}
