//! `kindlb start`, `restart` and `stop`, and the code that launches a daemon.

mod restart;
mod start;
mod stop;

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

pub use self::restart::restart;
pub use self::start::start;
pub use self::stop::stop;
use super::flags::Flags;
use super::logs::{LOG_VARIABLE, Tail};
use crate::control::{Ending, Identity, Peer, Starting};
use crate::error::failure;
use crate::model::Report;
use crate::model::text::{join_first, printable};
use crate::{engine, os};

const DEADLINE: Duration = Duration::from_secs(180);
/// Longer than `DEADLINE`, which the holder of the lock may be waiting for.
const LOCK_DEADLINE: Duration = Duration::from_secs(200);

/// The daemon exited before it was ready. Holds its log.
#[derive(Debug, thiserror::Error)]
#[error("kindlb has not started")]
pub struct NotStarted(Vec<u8>);

impl NotStarted {
    pub fn show_log(&self) {
        io::stderr().write_all(&self.0).ok();
    }
}

/// Starts a daemon and waits until it is ready. `replaced` is its predecessor.
async fn launch(
    flags: &Flags,
    starting: &mut Option<Starting>,
    replaced: Option<&Identity>,
) -> Result<(Identity, Report)> {
    let (log, mut tail) = Tail::open_for_daemon()?;
    let mut command = Command::new(env::current_exe()?);
    command.arg("start").args(flags.words()).env(LOG_VARIABLE, &tail.path);
    for variable in Flags::variables() {
        command.env_remove(variable);
    }
    // sudo drops DOCKER_HOST, which the old daemon may have been started with.
    if let Some(replaced) = replaced.filter(|_| matches!(engine::chosen(), Ok(None))) {
        command.env("DOCKER_HOST", &replaced.engine);
    }
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    let mut daemon = os::detached(&mut command).spawn().context("cannot start kindlb")?;

    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        if daemon.try_wait()?.is_some() {
            return Err(NotStarted(tail.read()?).into());
        }
        let peer = Peer::all().await.into_iter().find(|peer| peer.identity.pid == daemon.id());
        starting.take_if(|_| peer.is_some());
        if let Some(peer) = peer.filter(|peer| peer.identity.ready) {
            // A concurrent `stop` makes this fail, and the next iteration sees the exit.
            let Ok(report) = peer.report().await else { continue };
            // The start has failed only if every network has.
            let errors: Option<Vec<_>> =
                report.networks.iter().map(|network| network.error.clone()).collect();
            if let Some(error) = errors.into_iter().flatten().next() {
                peer.end(replaced.map_or(Ending::Stop, |_| Ending::Replace)).await.ok();
                return Err(anyhow!(error));
            }
            let log = String::from_utf8_lossy(&tail.read()?).into_owned();
            io::stderr().write_all(worth_showing(&log, flags).as_bytes())?;
            return Ok((peer.identity, report));
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    Err(failure(
        format!("kindlb (pid {}) has not started serving", daemon.id()),
        format!("read {}, then run `kindlb stop`", tail.path.display()),
    ))
}

fn cluster_line(cluster: &str, state: &str) -> String {
    printable(&format!("cluster {cluster}: {state}")) + "\n"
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

/// Says what is served, and what to run next.
fn describe_clusters(report: &Report) -> String {
    let names = join_first(3, report.clusters.iter().map(|cluster| &cluster.name), ", ");
    printable(&match report.clusters.len() {
        0 if report.unserved.is_empty() => {
            "waiting for a cluster; run `kind create cluster`".to_owned()
        }
        0 => "serving no cluster yet; `kindlb status` says why".to_owned(),
        1 => format!("serving the cluster {names}; see `kindlb status`"),
        _ => format!("serving the clusters {names}; see `kindlb status`"),
    }) + "\n"
}

fn describe(state: &str, identity: &Identity) -> String {
    let log = (identity.launch.log.as_ref())
        .map_or("where it was started".to_owned(), |path| path.display().to_string());
    format!("kindlb {state} as pid {}; log: {log}\n", identity.pid)
}

fn describe_launched((identity, report): &(Identity, Report)) -> String {
    describe_clusters(report) + &describe("is running", identity)
}
