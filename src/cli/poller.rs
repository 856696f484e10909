//! Asks the daemon for its report until a wait is over, and shows on a terminal what is awaited.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::{sleep, timeout};

use super::output::width_of;
use super::render::layout::truncate;
use super::running;
use crate::control::Peer;
use crate::model::{Report, Scope};

/// Each report costs the daemon a listing of the conntrack table.
const POLL: Duration = Duration::from_millis(200);
/// A cluster whose API server hangs delays a command for this long, if the command can do without it.
const OPTIONAL_SYNC: Duration = Duration::from_secs(2);

pub struct Poller {
    pub daemon: Peer,
    started: Instant,
    limit: Duration,
    /// The clusters whose objects, as they were when this command started, are in the reports.
    pub synced: HashSet<String>,
    /// The width of the line on standard error that says what is awaited.
    shown_width: usize,
}

impl Poller {
    /// Lets the daemon catch up with the clusters in which a name is looked for first.
    pub async fn start(limit: Duration, scope: &Scope) -> Result<Self> {
        let started = Instant::now();
        let daemon = running::find().await?;
        let mut poller = Self { daemon, started, limit, synced: HashSet::new(), shown_width: 0 };
        let current = scope.current.cluster.iter().filter(|_| scope.clusters.is_empty());
        for cluster in scope.clusters.iter().chain(current) {
            timeout(OPTIONAL_SYNC, poller.sync(cluster)).await.ok();
        }
        Ok(poller)
    }

    pub async fn sync(&mut self, cluster: &str) -> Result<()> {
        self.daemon.sync(cluster).await?;
        self.synced.insert(cluster.to_owned());
        Ok(())
    }

    pub async fn report(&mut self) -> Result<Report> {
        loop {
            let error = match self.daemon.report().await {
                Ok(report) => return Ok(report),
                Err(error) => error,
            };
            // Another job may be restarting the daemon.
            if !self.pause("kindlb, which does not answer").await {
                return Err(error);
            }
            if let Ok(daemon) = running::find().await {
                self.daemon = daemon;
                self.synced.clear();
            }
        }
    }

    /// Waits until the next attempt is due. Returns false if the time is up.
    pub async fn pause(&mut self, awaited: &str) -> bool {
        let elapsed = self.started.elapsed();
        if elapsed >= self.limit {
            return false;
        }
        if io::stderr().is_terminal() {
            // A character in the last column makes some terminals begin a new line.
            self.shown_width = width_of(&io::stderr()) - 1;
            let line = format!("[{}s] waiting for {awaited}", elapsed.as_secs());
            self.show(&truncate(&line, self.shown_width));
        }
        sleep(POLL).await;
        true
    }

    /// Begins the message of a wait whose time is up.
    pub fn after_limit(&self) -> String {
        format!("after {} s", self.limit.as_secs_f32())
    }

    fn show(&self, line: &str) {
        let text = format!("\r{line:<width$}\r", width = self.shown_width);
        io::stderr().write_all(text.as_bytes()).ok();
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        if self.shown_width > 0 {
            self.show("");
        }
    }
}
