//! A daemon in this process, with the controls that its socket would offer.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::eventually;
use crate::cluster::fake::merge;
use crate::control::{Change, Ending, Launch};
use crate::daemon::controls::Controls;
use crate::daemon::lifecycle::Daemon;
use crate::daemon::local;
use crate::task::{Task, spawn};

pub struct Kindlb {
    controls: Arc<Controls>,
    stop: mpsc::UnboundedSender<Ending>,
    task: Task<Result<()>>,
}

impl Kindlb {
    /// Does what `daemon::run` does, but for the signals and the sockets.
    pub async fn spawn(changes: Value) -> Result<Self> {
        let mut options = json!({
            "forwarder": "host",
            "port_mapping": false,
            "clusters": [],
            "settings": {"pools": [], "mode": "Dnat", "class": null},
            "listen_address": "127.0.0.1",
            "keep_on_exit": false,
        });
        merge(&mut options, &changes);
        let options = serde_json::from_value(options)?;
        let mut daemon = Daemon::open(options, Launch::default(), None, local::engine()).await?;
        let (controls, (stop, mut stops)) = (daemon.controls.clone(), mpsc::unbounded_channel());
        let task = spawn(async move {
            let outcome = tokio::select! {
                error = daemon.serve() => Err(error),
                Some(ending) = stops.recv() => Ok(ending),
            };
            let asked = outcome.as_ref().ok().copied();
            outcome.and(daemon.stop(asked).await)
        });
        Ok(Self { controls, stop, task })
    }

    /// Tells whether `kindlb start` would have returned.
    pub fn is_ready(&self) -> bool {
        self.controls.current_identity().ready
    }

    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn is_healthy(&self) -> bool {
        !self.controls.reporter.stopping.is_cancelled()
            && self.controls.reporter.why_not_ready().is_none()
    }

    /// Returns the metric `kindlb_errors_total`.
    pub fn errors_total(&self) -> u64 {
        self.controls.environment.measures.errors.get()
    }

    /// Returns the output of `kindlb status -o json`.
    pub async fn status(&self) -> Value {
        json!(self.controls.reporter.report().await.unwrap())
    }

    /// Waits until a section of the status has an entry of this name that meets the condition.
    pub async fn listed(&self, section: &str, name: &str, condition: fn(&Value) -> bool) -> Value {
        eventually(&format!("{section} in the status has {name} as expected"), async || {
            let entries = super::items(&self.status().await[section]);
            entries.into_iter().find(|entry| entry["name"] == name && condition(entry))
        })
        .await
    }

    /// Works as `kindlb start --cluster`.
    pub async fn serve(&self, cluster: &str) -> Change {
        self.controls.clusters.serve(&[cluster.to_owned()]).await.unwrap()
    }

    /// Does what `kindlb wait` asks for before it reads a report.
    pub async fn sync(&self, cluster: &str) -> Result<Change> {
        self.controls.clusters.sync(&[cluster.to_owned()]).await
    }

    /// Works as `kindlb stop --cluster`.
    pub async fn release(&self, cluster: &str) -> Change {
        self.controls.clusters.release(&[cluster.to_owned()]).await.unwrap()
    }

    pub async fn stop(self) {
        self.stop.send(Ending::Stop).unwrap();
        self.exit().await.unwrap();
    }

    /// Ends it as `kindlb restart` does.
    pub async fn stop_for_restart(self) {
        self.stop.send(Ending::Replace).unwrap();
        self.exit().await.unwrap();
    }

    pub async fn kill(self) {
        self.task.abort();
        self.task.await.ok();
    }

    pub async fn exit(self) -> Result<()> {
        super::until("kindlb exits", || !self.is_running()).await;
        self.task.await.unwrap()
    }
}
