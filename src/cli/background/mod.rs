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
use crate::model::text::printable;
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
) -> Result<Identity> {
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
            let Ok(Report { networks, .. }) = peer.report().await else { continue };
            // The start has failed only if every network has.
            let errors: Option<Vec<_>> =
                networks.into_iter().map(|network| network.error).collect();
            if let Some(error) = errors.into_iter().flatten().next() {
                peer.end(replaced.map_or(Ending::Stop, |_| Ending::Replace)).await.ok();
                return Err(anyhow!(error));
            }
            io::stderr().write_all(&tail.read()?)?;
            return Ok(peer.identity);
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

fn describe(state: &str, identity: &Identity) -> String {
    let log = (identity.launch.log.as_ref())
        .map_or("where it was started".to_owned(), |path| format!("in {}", path.display()));
    format!("kindlb {state} as pid {}; its log is {log}\n", identity.pid)
}
