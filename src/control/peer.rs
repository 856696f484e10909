//! The client's side of the control socket.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Change, DEADLINE, ENGINE_RETRY, Ending, Feed, Identity, Standby, Starting, WATCHING, transport,
};
use crate::error::failure;
use crate::model::{Failure, FaultChange, Report, System, TapEvent, TapQuery, TopFrame, TopQuery};
use crate::task::within;
use crate::{engine, os};

/// Longer than the daemon's own deadline, so that the daemon times out first.
const ANSWER_DEADLINE: Duration = DEADLINE.saturating_add(Duration::from_secs(1));
const CHANGE_DEADLINE: Duration = Duration::from_secs(150);

/// A running daemon that this user may talk to.
pub struct Peer {
    address: transport::Address,
    pub identity: Identity,
}

impl Peer {
    pub async fn all() -> Vec<Self> {
        Self::identify_all().await.into_iter().flatten().collect()
    }

    /// An error stands for a daemon that accepts the connection but does not answer.
    async fn identify_all() -> Vec<Result<Self>> {
        let answers = join_all(transport::addresses().into_iter().map(Self::identify)).await;
        answers.into_iter().flatten().collect()
    }

    async fn identify(address: transport::Address) -> Option<Result<Self>> {
        let stream = within(DEADLINE, transport::connect(&address)).await.ok()?;
        let pid = transport::server_pid(&stream);
        if let Some(pid) = pid.filter(|pid| os::is_suspended(*pid)) {
            let help = format!("resume it with `kill -CONT {pid}`, or `fg` in its terminal");
            return Some(Err(failure(format!("kindlb (pid {pid}) is suspended"), help)));
        }
        let Ok(answer) = timeout(ANSWER_DEADLINE, ask(stream, "identity")).await else {
            let which = pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
            let help = "resume it if it is suspended; otherwise kill it, then run `kindlb cleanup`";
            return Some(Err(failure(format!("kindlb{which} does not answer"), help)));
        };
        Some(Ok(Self { identity: serde_json::from_str(&answer.ok()?).ok()?, address }))
    }

    /// Finds the daemon that serves `engine`, or any daemon for `None`, preferring our own network
    /// namespace. Fails if there is no match but some daemon does not answer.
    pub async fn find(engine: Option<&str>) -> Result<Option<Self>> {
        let (peers, silent): (Vec<_>, Vec<_>) =
            Self::identify_all().await.into_iter().partition(Result::is_ok);
        let matching = peers.into_iter().flatten().filter(|peer| {
            let own = &peer.identity.engine;
            // One on standby has an engine only if that was named.
            own.is_empty() || engine.is_none_or(|address| engine::is_same_engine(own, address))
        });
        let rank = |Identity { standby, network, .. }: &Identity| {
            (standby.is_some(), *network != os::network_identity())
        };
        match matching.min_by_key(|peer| rank(&peer.identity)) {
            Some(peer) => Ok(Some(peer)),
            None => silent.into_iter().next().transpose(),
        }
    }

    /// Finds the daemon for the engine that the environment selects, and waits for one that is starting.
    pub async fn current() -> Result<Option<Self>> {
        let engine = engine::chosen()?;
        match Self::find(engine.as_deref()).await? {
            Some(peer) if peer.identity.standby.is_none() => return Ok(Some(peer)),
            Some(_) => Self::allow_for_new_engine().await,
            None => Starting::wait_for_all().await,
        }
        Self::find(engine.as_deref()).await
    }

    /// Gives a daemon on standby the time to notice an engine that has only just started.
    pub async fn allow_for_new_engine() {
        let is_waiting =
            |peer: &Self| peer.identity.standby.as_ref().is_some_and(|own| own.lacks_engine);
        let deadline = Instant::now() + 2 * ENGINE_RETRY;
        while Instant::now() < deadline && Self::all().await.iter().any(is_waiting) {
            sleep(ENGINE_RETRY / 10).await;
        }
    }

    /// Fails with the cause for which the daemon is on standby.
    pub fn check_serves(&self) -> Result<()> {
        let Some(Standby { cause, .. }) = &self.identity.standby else { return Ok(()) };
        Err(failure(format!("{} is enabled, and waits: {cause}", self.identity), &cause.help))
    }

    pub async fn any_closed_to_us() -> bool {
        let is_closed = async |address| {
            let attempt = timeout(DEADLINE, transport::connect(&address)).await;
            matches!(attempt, Ok(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied)
        };
        join_all(transport::addresses().into_iter().map(is_closed)).await.contains(&true)
    }

    pub async fn report(&self) -> Result<Report> {
        self.check_serves()?;
        let asking = async { ask(transport::connect(&self.address).await?, "status").await };
        let answer = within(ANSWER_DEADLINE, asking).await;
        let report = answer.and_then(|answer| Ok(serde_json::from_str(&answer)?));
        report
            .map(Report::with_states)
            .with_context(|| format!("{} does not answer", self.identity))
    }

    /// Fails, in the name of `command`, if the daemon is too old for `top`, `tap` and `fault`.
    pub async fn check_can_watch(&self, command: &str) -> Result<()> {
        self.watch::<()>(command, WATCHING).await.map(drop)
    }

    pub async fn top(&self, query: &TopQuery) -> Result<Feed<TopFrame>> {
        self.watch("top", &format!("top {}", json!(query))).await
    }

    pub async fn tap(&self, query: &TapQuery) -> Result<Feed<TapEvent>> {
        self.watch("tap", &format!("tap {}", json!(query))).await
    }

    async fn watch<T: DeserializeOwned>(&self, command: &str, request: &str) -> Result<Feed<T>> {
        self.check_serves()?;
        let daemon = &self.identity;
        let opening = async {
            let stream = transport::connect(&self.address).await?;
            Feed::open(stream, request, daemon.to_string()).await
        };
        let feed = within(ANSWER_DEADLINE, opening).await;
        feed.with_context(|| format!("{daemon} does not answer"))?.ok_or_else(|| {
            let restart = match &daemon.launch.managed_restart {
                Some(command) => format!("`{command}`"),
                None if daemon.launch.is_elevated => System::THIS.privileged("kindlb restart"),
                None => "`kindlb restart`".to_owned(),
            };
            failure(
                format!("the running {daemon} is of an earlier release, which has no `{command}`"),
                format!("replace it with {restart}; its addresses stay"),
            )
        })
    }

    /// Returns once the process has exited. Fails if its cleanup failed.
    pub async fn end(&self, ending: Ending) -> Result<()> {
        self.request(ending.into(), "stop").await.map(drop)
    }

    pub async fn serve(&self, clusters: &[String]) -> Result<Change> {
        self.check_serves()?;
        self.request(&format!("serve {}", json!(clusters)), "answer").await
    }

    pub async fn release(&self, clusters: &[String]) -> Result<Change> {
        self.check_serves()?;
        self.request(&format!("release {}", json!(clusters)), "answer").await
    }

    /// Returns once the change is in force.
    pub async fn change_faults(&self, change: &FaultChange) -> Result<()> {
        match self.request(&format!("fault {}", json!(change)), "answer").await? {
            Change::Made => Ok(()),
            Change::Ended => Err(failure(format!("{} has ended", self.identity), "")),
        }
    }

    /// Returns once the reports cover every object that the cluster has now. The last release does
    /// not know this request and closes the connection, so its reports are taken as they come.
    pub async fn sync(&self, cluster: &str) -> Result<()> {
        self.request(&format!("sync {}", json!([cluster])), "answer").await.map(drop)
    }

    /// `awaited` completes the timeout message "kindlb does not ...".
    async fn request(&self, request: &str, awaited: &str) -> Result<Change> {
        let asking = async { ask(transport::connect(&self.address).await?, request).await };
        let Ok(asked) = timeout(CHANGE_DEADLINE, asking).await else {
            let help = "kill it, then run `kindlb cleanup`";
            return Err(failure(format!("{} does not {awaited}", self.identity), help));
        };
        let answer = match asked {
            Err(error) if means_ended(&error) => return Ok(Change::Ended),
            asked => asked.with_context(|| format!("cannot reach {}", self.identity))?,
        };
        match serde_json::from_str::<Failure>(&answer) {
            Ok(failure) => Err(failure.into()),
            Err(_) => Ok(serde_json::from_str(&answer).unwrap_or(Change::Ended)),
        }
    }
}

/// Another job may have stopped the daemon since it was found.
fn means_ended(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound};
    matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe)
}

async fn ask(mut stream: transport::Connected, request: &str) -> io::Result<String> {
    let mut answer = String::new();
    stream.write_all(format!("{request}\n").as_bytes()).await?;
    BufReader::new(stream).read_line(&mut answer).await?;
    Ok(answer)
}
