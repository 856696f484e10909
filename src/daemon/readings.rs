//! Readings that a forwarder can take long to give, such as a listing of a full conntrack table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::task::Shared;

/// A forwarder that has not answered by then is reported with its last answer.
const DEADLINE: Duration = Duration::from_secs(5);

/// Keeps one kind of reading for each forwarder, and lets each forwarder work on only one at a time.
#[derive(Default)]
pub struct Readings<T>(Shared<BTreeMap<String, Latest<T>>>);

/// The last value, and a lock that is held while the next one is read.
type Latest<T> = (Shared<Arc<T>>, Arc<Mutex<()>>);

impl<T: Default + Send + Sync + 'static> Readings<T> {
    /// Runs `read`, unless a reading is under way. In that case it waits for that one.
    pub async fn get(
        &self,
        forwarder: &str,
        read: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Arc<T> {
        let (latest, busy) = self.0.lock().entry(forwarder.to_owned()).or_default().clone();
        if let Ok(reading) = busy.clone().try_lock_owned() {
            let latest = latest.clone();
            // The reading goes on after the deadline, because a request that is dropped ends a shell.
            tokio::spawn(async move {
                match read.await {
                    Ok(value) => *latest.lock() = Arc::new(value),
                    Err(error) => tracing::debug!("cannot read a forwarder's counts: {error:#}"),
                }
                drop(reading);
            });
        }
        drop(timeout(DEADLINE, busy.lock()).await);
        latest.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    async fn after(seconds: u64, value: u8) -> Result<u8> {
        sleep(Duration::from_secs(seconds)).await;
        Ok(value)
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reading_gives_the_last_value_and_is_not_started_twice() {
        let (readings, start) = (Readings::default(), Instant::now());
        assert_eq!(*readings.get("kind", after(0, 1)).await, 1);
        assert_eq!(*readings.get("kind", after(8, 2)).await, 1);
        assert_eq!(start.elapsed(), DEADLINE);
        assert_eq!(*readings.get("kind", after(0, 3)).await, 2);
        assert_eq!(*readings.get("kind", async { anyhow::bail!("gone") }).await, 2);
    }
}
