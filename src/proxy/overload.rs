//! Limits the proxy's connections, and records when it has had to turn one away.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::task::{Shared, Wake};

/// A proxy that hovers at its limit counts as full throughout, and not anew for each client.
const WINDOW: Duration = Duration::from_secs(3);

/// The room for connections from clients, or for those to pods.
pub struct Room {
    pub limit: usize,
    permits: Arc<Semaphore>,
    last_full: Shared<Option<Instant>>,
    alerts: Alerts,
}

/// Where a full proxy says so.
#[derive(Clone, Default)]
pub struct Alerts {
    pub wake: Wake,
    pub refusals: Counter,
}

impl Room {
    pub fn new(limit: usize, alerts: &Alerts) -> Self {
        let permits = Arc::new(Semaphore::new(limit));
        Self { limit, permits, last_full: Shared::default(), alerts: alerts.clone() }
    }

    pub fn take(&self) -> Option<OwnedSemaphorePermit> {
        let permit = self.permits.clone().try_acquire_owned().ok();
        if permit.is_none() {
            self.alerts.refusals.inc();
        }
        if permit.is_none() || self.permits.available_permits() == 0 {
            let before = self.last_full.lock().replace(Instant::now());
            if before.is_none_or(|before| before.elapsed() >= WINDOW) {
                self.alerts.wake.now();
            }
        }
        permit
    }

    pub fn is_full(&self) -> bool {
        self.permits.available_permits() == 0
            || self.last_full.lock().is_some_and(|time| time.elapsed() < WINDOW)
    }
}
