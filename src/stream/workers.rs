//! Threads for traffic, apart from the planner's, so that a load test cannot hold up `kindlb status`.

use std::io;

use tokio::runtime::{Builder, EnterGuard, Runtime};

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

    /// Has a busy thread run this many tasks before it polls for I/O.
    pub fn polling_after(mut self, tasks: u32) -> Self {
        self.builder.event_interval(tasks);
        self
    }

    /// The sockets and tasks that are made while the guard lives belong to these threads.
    pub fn enter(&mut self) -> io::Result<EnterGuard<'_>> {
        let runtime = self.runtime.take().map_or_else(|| self.builder.build(), Ok)?;
        Ok(self.runtime.insert(runtime).enter())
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
