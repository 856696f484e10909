//! Threads for traffic, apart from the planner's, so that a load test cannot hold up `kindlb status`.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, EnterGuard, Handle, Runtime};
use tokio::task::spawn_blocking;

/// Sockets close at once. Only other work, such as hashing a password, can take this long.
const STOP_DEADLINE: Duration = Duration::from_secs(1);

/// The threads start when they are first needed, and so cost nothing where no traffic passes.
pub struct Workers {
    builder: Builder,
    runtime: Option<Runtime>,
}

impl Workers {
    pub fn named(name: &str) -> Self {
        let mut builder = Builder::new_multi_thread();
        builder.thread_name(name).enable_all();
        Self { builder, runtime: None }
    }

    /// One thread. While it is busy, it runs `tasks_between_polls` tasks before it polls for I/O.
    pub fn single(name: &str, tasks_between_polls: u32) -> Self {
        let mut workers = Self::named(name);
        workers.builder.worker_threads(1).event_interval(tasks_between_polls);
        workers
    }

    pub fn handle(&mut self) -> io::Result<&Handle> {
        let runtime = self.runtime.take().map_or_else(|| self.builder.build(), Ok)?;
        Ok(self.runtime.insert(runtime).handle())
    }

    /// The sockets and tasks that are made while the guard lives belong to these threads.
    pub fn enter(&mut self) -> io::Result<EnterGuard<'_>> {
        Ok(self.handle()?.enter())
    }

    /// Ends all tasks, and returns once their sockets are closed.
    pub async fn stop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            spawn_blocking(|| runtime.shutdown_timeout(STOP_DEADLINE)).await.ok();
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // Tokio forbids a blocking shutdown inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
