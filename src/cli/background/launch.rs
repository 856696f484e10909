//! Starts a daemon, and waits until it is ready.

use std::env;
use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::{describe, describe_clusters};
use crate::autostart::{self, Settings, Variables};
use crate::cli::flags::Flags;
use crate::cli::logs::{LOG_VARIABLE, Tail};
use crate::control::{Ending, Identity, Peer, Standby, Starting};
use crate::error::failure;
use crate::{engine, os};

const DEADLINE: Duration = Duration::from_secs(180);
const WAITS_FOR_ENGINE: &str = "waiting for a container engine; see `kindlb status`\n";

/// The daemon exited before it was ready. Holds its log.
#[derive(Debug, thiserror::Error)]
#[error("kindlb has not started")]
pub struct NotStarted(Vec<u8>);

impl NotStarted {
    pub fn show_log(&self) {
        io::stderr().write_all(&self.0).ok();
    }
}

/// Who runs the daemon.
#[derive(Clone, PartialEq)]
pub enum Runner {
    /// Nobody: it is a process that has left this terminal.
    Detached,
    ServiceManager(Variables),
}

impl Runner {
    pub fn of(daemon: &Identity) -> Self {
        daemon.launch.autostart.clone().map_or(Self::Detached, Self::ServiceManager)
    }
}

pub struct Launched {
    pub identity: Identity,
    /// Says what is served, and what to run next.
    pub summary: String,
}

impl Launched {
    pub fn describe(self) -> String {
        self.summary + &describe("is running", &self.identity)
    }
}

/// `replaced` is the daemon's predecessor, which has ended.
pub async fn launch(
    flags: &Flags,
    runner: &Runner,
    starting: &mut Option<Starting>,
    replaced: Option<&Identity>,
) -> Result<Launched> {
    let (log, mut tail) = Tail::open_for_daemon()?;
    let mut child = match runner {
        Runner::Detached => Some(spawn(flags, &tail, log.into(), replaced)?),
        Runner::ServiceManager(variables) => {
            let mut settings = Settings { flags: flags.words(), variables: variables.clone() };
            settings.variables.extend(replaced.and_then(same_engine));
            autostart::register(&settings)?;
            autostart::start().map(|()| None)?
        }
    };
    let pid = child.as_ref().map(Child::id);
    let is_launched = |identity: &Identity| match pid {
        Some(pid) => identity.pid == pid,
        None => identity.launch.autostart.is_some(),
    };

    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        if child.as_mut().map_or(Ok(None), Child::try_wait)?.is_some() {
            return Err(NotStarted(tail.read()?).into());
        }
        let peer = Peer::all().await.into_iter().find(|peer| is_launched(&peer.identity));
        starting.take_if(|_| peer.is_some());
        if let Some(peer) = peer {
            match summary_once_ready(&peer).await {
                Ok(None) => {}
                Ok(Some(summary)) => {
                    if peer.identity.standby.is_none() {
                        let log = String::from_utf8_lossy(&tail.read()?).into_owned();
                        io::stderr().write_all(worth_showing(&log, flags).as_bytes())?;
                    }
                    return Ok(Launched { identity: peer.identity, summary });
                }
                Err(error) => {
                    peer.end(replaced.map_or(Ending::Stop, |_| Ending::Replace)).await.ok();
                    return Err(error);
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    Err(failure(
        "kindlb has not started serving",
        format!("read {}, then run `kindlb stop`", tail.path.display()),
    ))
}

fn spawn(flags: &Flags, tail: &Tail, log: Stdio, replaced: Option<&Identity>) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("start").args(flags.words()).env(LOG_VARIABLE, &tail.path);
    for variable in Flags::variables() {
        command.env_remove(variable);
    }
    command.envs(replaced.and_then(same_engine));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    os::detached(&mut command).spawn().context("cannot start kindlb")
}

/// Returns the variable that leads a new daemon to the old one's engine, unless this command names one.
/// sudo drops DOCKER_HOST, which the old daemon may have been started with.
fn same_engine(old: &Identity) -> Option<(String, String)> {
    let is_usual = || engine::candidates().is_ok_and(|all| all.contains(&old.engine));
    let was_found = old.launch.finds_engine.unwrap_or_else(is_usual);
    let variable = if was_found { engine::PREFERRED_VARIABLE } else { "DOCKER_HOST" };
    let is_needed = !old.engine.is_empty() && matches!(engine::chosen(), Ok(None));
    is_needed.then(|| (variable.to_owned(), old.engine.clone()))
}

/// Returns `None` while the daemon is still starting, and fails if its start has failed.
async fn summary_once_ready(peer: &Peer) -> Result<Option<String>> {
    match &peer.identity.standby {
        Some(Standby { lacks_engine: true, .. }) => return Ok(Some(WAITS_FOR_ENGINE.to_owned())),
        Some(Standby { cause, .. }) => return Err(cause.clone().into()),
        None if !peer.identity.ready => return Ok(None),
        None => {}
    }
    // A concurrent `stop` makes this fail, and the caller then sees the exit.
    let Ok(report) = peer.report().await else { return Ok(None) };
    // The start has failed only if every network has.
    let errors: Option<Vec<_>> =
        report.networks.iter().map(|network| network.error.clone()).collect();
    match errors.into_iter().flatten().next() {
        Some(error) => Err(anyhow!(error)),
        None => Ok(Some(describe_clusters(&report))),
    }
}

/// Keeps only the warnings of a daemon that has started, unless its flags ask for a detailed log.
fn worth_showing(log: &str, flags: &Flags) -> String {
    let is_verbose =
        flags.get("verbosity").iter().any(|level| level.parse().is_ok_and(|level: u8| level > 2));
    let wants_all = is_verbose || flags.get("log-format") == ["json"];
    // The level follows the time.
    let is_warning = |line: &str| matches!(line.split(' ').nth(1), Some("warning:" | "error:"));
    log.split_inclusive('\n').filter(|line| wants_all || is_warning(line)).collect()
}
