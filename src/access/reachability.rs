//! Repeats a connectivity check in the background, and wakes a task when the result changes.

use std::time::Duration;

use tokio::time::sleep;

use crate::task::{Backoff, Shared, Task, Wake, spawn};

pub struct ReachabilityWatch {
    state: Shared<State>,
    _task: Task,
}

struct State {
    is_reachable: bool,
    has_changed: bool,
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
        let state = Shared::new(State { is_reachable, has_changed: false });
        let shared = state.clone();
        let _task = spawn(async move {
            loop {
                sleep(if is_reachable { interval } else { retries.fail() }).await;
                if check().await != is_reachable {
                    is_reachable = !is_reachable;
                    *shared.lock() = State { is_reachable, has_changed: true };
                    retries.reset();
                    wake.now();
                }
            }
        });
        Self { state, _task }
    }

    pub fn is_reachable(&self) -> bool {
        self.state.lock().is_reachable
    }

    /// Stays true after the first change, even if the result has changed back.
    pub fn has_changed(&self) -> bool {
        self.state.lock().has_changed
    }
}
