//! Repeats a connectivity check in the background, and wakes a task when the result changes.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use crate::task::{Backoff, Task, Wake, spawn};

pub struct ReachabilityWatch {
    /// No value is ever marked as seen.
    results: watch::Receiver<bool>,
    _task: Task,
}

impl ReachabilityWatch {
    /// Runs `check` every `interval` while it succeeds, and on the `retries` schedule while it fails.
    pub fn start<F: Future<Output = bool> + Send>(
        mut is_reachable: bool,
        interval: Duration,
        mut retries: Backoff,
        wake: Wake,
        check: impl Fn() -> F + Send + 'static,
    ) -> Self {
        let (sender, results) = watch::channel(is_reachable);
        let _task = spawn(async move {
            loop {
                sleep(if is_reachable { interval } else { retries.fail() }).await;
                if check().await != is_reachable {
                    is_reachable = !is_reachable;
                    sender.send_replace(is_reachable);
                    retries.reset();
                    wake.now();
                }
            }
        });
        Self { results, _task }
    }

    pub fn is_reachable(&self) -> bool {
        *self.results.borrow()
    }

    /// Stays true after the first change, even if the result has changed back.
    pub fn has_changed(&self) -> bool {
        self.results.borrow().has_changed()
    }
}
