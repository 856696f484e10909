//! The daemon's side of the [control socket](crate::control).

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::from_str;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::clusters::ServedClusters;
use super::environment::Environment;
use super::faults::Faults;
use super::reporter::Reporter;
use super::watching::{self, Query};
use crate::control::transport::{Accepted, Listener};
use crate::control::{Change, DEADLINE, Ending, Identity, WATCHING};
use crate::error::to_failure;
use crate::model::{ClusterFilter, Report};
use crate::task::{Shared, Task, spawn, within};

const MAX_REQUEST_BYTES: u64 = 64 * 1024;

/// The parts of the daemon that requests reach.
pub struct Controls {
    pub environment: Arc<Environment>,
    pub identity: Identity,
    pub reporter: Reporter,
    pub clusters: ServedClusters,
    pub faults: Faults,
}

/// What a process answers with. It keeps one socket while it waits for an engine or moves to another.
#[derive(Clone)]
pub enum Answering {
    Daemon(Arc<Controls>),
    Standby(Box<Identity>),
}

pub struct Server {
    task: Task,
    pub answering: Shared<Answering>,
    pub stops: mpsc::UnboundedReceiver<Ending>,
    /// The clients that have asked for a stop.
    waiting: Shared<Vec<Accepted>>,
}

impl Server {
    /// Tells the waiting clients how the stop went, and removes the socket.
    pub async fn close(self, outcome: &Result<()>) {
        self.task.abort();
        self.task.await.ok();
        // No newline follows it, so the client reads on until this process has exited.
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
pub fn serve(answering: Answering) -> Result<Server> {
    let mut listener = Listener::bind().context("cannot open the control socket")?;
    let (answering, waiting) = (Shared::new(answering), Shared::new(Vec::new()));
    let (current, stoppers, (stop, stops)) =
        (answering.clone(), waiting.clone(), mpsc::unbounded_channel());
    let task = spawn(async move {
        loop {
            let Ok(stream) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let answering = current.lock().clone();
            tokio::spawn(answer(stream, answering, stop.clone(), stoppers.clone()));
        }
    });
    Ok(Server { task, answering, stops, waiting })
}

enum Reply<'a> {
    Json(String),
    End(Ending),
    Watch(Query, &'a Reporter),
}

async fn answer(
    mut stream: Accepted,
    answering: Answering,
    stop: mpsc::UnboundedSender<Ending>,
    stoppers: Shared<Vec<Accepted>>,
) -> Result<()> {
    let mut request = String::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES));
    within(DEADLINE, reader.read_line(&mut request)).await?;
    let reply = match (request.trim(), &answering) {
        (word, _) if let Ok(ending) = word.parse() => Reply::End(ending),
        (request, Answering::Daemon(controls)) => controls.reply_to(request).await?,
        ("identity", Answering::Standby(identity)) => json(identity)?,
        (_, Answering::Standby(_)) => return Ok(()),
    };
    match reply {
        Reply::Json(answer) => within(DEADLINE, stream.write_all((answer + "\n").as_bytes())).await,
        Reply::Watch(query, reporter) => watching::serve(stream, query, reporter).await,
        Reply::End(ending) => {
            stoppers.lock().push(stream);
            Ok(stop.send(ending)?)
        }
    }
}

impl Controls {
    pub fn current_identity(&self) -> Identity {
        let ClusterFilter { named, released } = self.clusters.filter();
        let ready = *self.environment.snapshots.is_ready.lock();
        let mut identity = Identity { ready, released, ..self.identity.clone() };
        identity.options["clusters"] = named.into();
        identity
    }

    async fn reply_to(&self, request: &str) -> Result<Reply<'_>> {
        let (word, argument) = request.split_once(' ').unwrap_or((request, "[]"));
        let clusters = || from_str::<Vec<String>>(argument);
        let change = match word {
            "identity" => return json(&self.current_identity()),
            "status" => {
                return json(&Report {
                    faults: self.faults.report(),
                    ..self.reporter.report().await?
                });
            }
            WATCHING => return json(&WATCHING),
            "top" => return Ok(Reply::Watch(Query::Top(from_str(argument)?), &self.reporter)),
            "tap" => return Ok(Reply::Watch(Query::Tap(from_str(argument)?), &self.reporter)),
            "serve" | "release" if self.reporter.stopping.is_cancelled() => Ok(Change::Ended),
            "serve" => self.clusters.serve(&clusters()?).await,
            "release" => self.clusters.release(&clusters()?).await,
            "fault" => self.faults.change(from_str(argument)?).await.map(|()| Change::Made),
            "sync" => self.clusters.sync(&clusters()?).await,
            _ => bail!("the request is unknown"),
        };
        match change {
            Ok(Change::Made) => json(&Change::Made),
            Ok(Change::Ended) => Ok(Reply::End(Ending::Stop)),
            Err(error) => json(&to_failure(&error)),
        }
    }
}

fn json(answer: &impl Serialize) -> Result<Reply<'static>> {
    Ok(Reply::Json(serde_json::to_string(answer)?))
}
