//! The local socket through which the other commands talk to the daemon.
//!
//! A request is one word on a line; `serve` and `release` are followed by a JSON list of clusters. The
//! response is one JSON value on a line. If the daemon is stopping, or the request stops it, the
//! connection closes instead, after a `Failure` if the stop failed.

pub mod metrics;
mod peer;
mod starting;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

pub use self::peer::Peer;
pub use self::starting::{CommandLock, Starting};
use crate::error::to_failure;
use crate::model::{ClusterFilter, Report};
use crate::task::{Shared, Task, spawn, within};

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: u64 = 64 * 1024;

/// A daemon's description of itself. This build and the last release must be able to read each other's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    pub engine: String,
    /// Identifies the network namespace.
    pub network: u64,
    /// Every network is being served, or has failed.
    pub ready: bool,
    #[serde(flatten)]
    pub launch: Launch,
    /// Always true. Only release 62aa961 reads it: its `restart` and `start --cluster` need it.
    #[serde(skip_deserializing)]
    pub takes_changes: bool,
    /// Lets `doctor` and `rules` plan with the daemon's flags.
    pub options: Option<serde_json::Value>,
    /// The clusters that `options` selects but `stop --cluster` has released.
    pub released: BTreeSet<String>,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kindlb (pid {})", self.pid)
    }
}

/// How a daemon was started, apart from its options.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// Where `start` sent its log.
    pub log: Option<PathBuf>,
    /// The values of the logging flags, by name.
    pub logging: BTreeMap<String, Vec<String>>,
    pub is_elevated: bool,
    /// The command that restarts the daemon, if a service manager or an engine runs it.
    pub managed_restart: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stop,
    /// The load balancers stay in place for the next process.
    Replace,
}

/// The result of a `serve` or `release` request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Made,
    /// The daemon has nothing left to serve, or was stopping anyway.
    Ended,
}

/// `serve` and `release` return once the change has taken effect.
pub trait ClusterControl: Send + Sync {
    fn filter(&self) -> ClusterFilter;
    fn serve<'a>(&'a self, clusters: &'a [String]) -> BoxFuture<'a, Result<Change>>;
    fn release<'a>(&'a self, clusters: &'a [String]) -> BoxFuture<'a, Result<Change>>;
}

/// The parts of the daemon that requests reach.
#[derive(Clone)]
pub struct Controls {
    pub identity: Shared<Identity>,
    pub reporter: Arc<dyn Reporter>,
    pub clusters: Arc<dyn ClusterControl>,
    pub stop: mpsc::UnboundedSender<Ending>,
}

/// Answers from snapshots, so that no reader waits for the daemon's work.
pub trait Reporter: Send + Sync {
    fn report(&self) -> BoxFuture<'_, Result<Report>>;
    fn health(&self) -> Health;
}

pub enum Health {
    Ready,
    /// Names the network that is not being served.
    NotReady(String),
    Stopping,
}

pub struct Server {
    task: Task,
    /// The clients that have asked for a stop.
    waiting: Shared<Vec<transport::Accepted>>,
}

impl Server {
    /// Tells the waiting clients how the stop went, and removes the socket.
    pub async fn close(self, outcome: &Result<()>) {
        self.task.abort();
        self.task.await.ok();
        let failure =
            outcome.as_ref().err().and_then(|error| serde_json::to_vec(&to_failure(error)).ok());
        let waiting = std::mem::take(&mut *self.waiting.lock());
        for mut stream in waiting {
            if let Some(failure) = &failure {
                within(DEADLINE, stream.write_all(failure)).await.ok();
            }
            // Leak the stream: the client takes its closing for the exit of the process.
            std::mem::forget(stream);
        }
    }
}

/// Answers until the server is closed.
pub fn serve(controls: Controls) -> Result<Server> {
    let mut listener = transport::Listener::bind().context("cannot open the control socket")?;
    let waiting = Shared::new(Vec::new());
    let stoppers = waiting.clone();
    let task = spawn(async move {
        loop {
            let Ok(stream) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            tokio::spawn(answer(stream, controls.clone(), stoppers.clone()));
        }
    });
    Ok(Server { task, waiting })
}

enum Reply {
    Json(String),
    End(Ending),
}

async fn answer(
    mut stream: transport::Accepted,
    controls: Controls,
    stoppers: Shared<Vec<transport::Accepted>>,
) -> Result<()> {
    let mut request = String::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES));
    within(DEADLINE, reader.read_line(&mut request)).await?;
    match controls.reply_to(request.trim()).await? {
        Reply::Json(answer) => within(DEADLINE, stream.write_all((answer + "\n").as_bytes())).await,
        Reply::End(ending) => {
            stoppers.lock().push(stream);
            Ok(controls.stop.send(ending)?)
        }
    }
}

impl Controls {
    fn current_identity(&self) -> Identity {
        let ClusterFilter { named, released } = self.clusters.filter();
        let mut identity = Identity { released, ..self.identity.lock().clone() };
        if let Some(options) = &mut identity.options {
            options["clusters"] = named.into();
        }
        identity
    }

    async fn reply_to(&self, request: &str) -> Result<Reply> {
        let (word, list) = request.split_once(' ').unwrap_or((request, "[]"));
        let clusters: Vec<String> = serde_json::from_str(list)?;
        let change = match word {
            "identity" => return json(&self.current_identity()),
            "status" => return json(&within(DEADLINE, self.reporter.report()).await?),
            "stop" => return Ok(Reply::End(Ending::Stop)),
            "replace" => return Ok(Reply::End(Ending::Replace)),
            "serve" | "release" if matches!(self.reporter.health(), Health::Stopping) => {
                Ok(Change::Ended)
            }
            "serve" => self.clusters.serve(&clusters).await,
            "release" => self.clusters.release(&clusters).await,
            _ => bail!("the request is unknown"),
        };
        match change {
            Ok(Change::Made) => json(&Change::Made),
            Ok(Change::Ended) => Ok(Reply::End(Ending::Stop)),
            Err(error) => json(&to_failure(&error)),
        }
    }
}

fn json(answer: &impl Serialize) -> Result<Reply> {
    Ok(Reply::Json(serde_json::to_string(answer)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_identity_has_the_form_that_the_last_release_reads_and_writes() {
        let of_62aa961 = serde_json::json!({
            "pid": 7, "engine": "unix:///run/docker.sock", "network": 4, "ready": true,
            "log": null, "logging": {"verbosity": ["2"]}, "is_elevated": true, "managed_restart": null,
            "takes_changes": true, "options": {}, "released": ["a"],
        });
        let read: Identity = serde_json::from_value(of_62aa961.clone()).unwrap();
        let written = serde_json::to_value(Identity { takes_changes: true, ..read }).unwrap();
        assert_eq!(written, of_62aa961);
    }
}
