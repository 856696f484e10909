//! `kindlb start`, `restart` and `stop`.

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::flags::Flags;
use super::logs::{LOG_VARIABLE, Tail};
use super::parse::parse;
use crate::control::{Change, Ending, Identity, Peer, Starting, Turn};
use crate::daemon::cleanup::has_leftovers;
use crate::engine::{Engine, Lock, LockHeld};
use crate::error::{explain, failure};
use crate::model::text::{join, printable};
use crate::model::{Failure, Report, System};
use crate::os;

const DEADLINE: Duration = Duration::from_secs(180);

/// The daemon has ended before it served. Its log says why.
#[derive(Debug, thiserror::Error)]
#[error("kindlb has not started")]
pub struct NotStarted(Vec<u8>);

impl NotStarted {
    pub fn show_log(&self) {
        io::stderr().write_all(&self.0).ok();
    }
}

/// `given` are the flags that were typed or set by a variable. Returns the text for the user.
pub async fn start(given: &Flags) -> Result<String> {
    let _turn = Turn::wait().await?;
    let mut starting = Some(Starting::announce());
    if let Some(joined) = join_running(given).await? {
        return Ok(joined);
    }
    match launch(given, &mut starting, Ending::Stop).await {
        // Another user's job may have started one at the same moment.
        Err(error) if error.is::<NotStarted>() => join_running(given).await?.ok_or(error),
        launched => Ok(describe("is running", &launched?)),
    }
}

/// Returns `None` if no kindlb serves the engine. It fails if that one cannot do what is asked.
async fn join_running(given: &Flags) -> Result<Option<String>> {
    let Ok(engine) = Engine::discover().await else { return Ok(None) };
    let Some(peer) = Peer::find(Some(&engine.info.address)).await? else {
        // Nothing tells what the flags of a kindlb that is out of reach are.
        return match out_of_reach(Some(&engine)).await {
            Some(error) if !given.is_empty() => Err(error),
            other => Ok(other.map(|error| printable(&error.to_string()) + "\n")),
        };
    };
    let running = Flags::of_daemon(&peer.identity);
    check_fit(&peer.identity, &running, given)?;
    let clusters = given.clusters();
    // The first release need not be asked for the clusters that it serves anyway.
    let has_them =
        running.clusters().is_empty() || clusters.iter().all(|it| running.clusters().contains(it));
    if (peer.identity.takes_changes || !has_them) && peer.serve(clusters).await? == Change::Ended {
        return Ok(None);
    }
    let mut text = describe("is already running", &peer.identity);
    if !clusters.is_empty() {
        text.insert_str(0, &cluster_lines(clusters, "served"));
    } else if !running.clusters().is_empty() {
        let named = printable(&running.clusters().join(", "));
        tracing::warn!("it serves only {named}; add a cluster with `kindlb start --cluster NAME`");
    }
    Ok(Some(text))
}

/// Fails if the running kindlb is not the one that `start` would have made.
fn check_fit(identity: &Identity, running: &Flags, given: &Flags) -> Result<()> {
    let lacking = given.lacking_in(running);
    let has_use_for_root = running.get("forwarder") != ["container"];
    let lacks_root =
        os::is_elevated() && identity.launch.is_elevated == Some(false) && has_use_for_root;
    let mut differences = Vec::from_iter(lacks_root.then(|| os::PRIVILEGE.to_owned()));
    differences.extend((!lacking.is_empty()).then(|| format!("`{lacking}`")));
    if differences.is_empty() {
        return Ok(());
    }
    let command = format!("kindlb restart {}", given.on_top_of(running));
    let help = match &identity.launch.managed_restart {
        Some(restart) => format!("change its settings, then run `{restart}`"),
        None if lacks_root || identity.launch.is_elevated == Some(true) => {
            format!("run {}", System::THIS.privileged(command.trim_end()))
        }
        None => format!("run `{command}`"),
    };
    let without = join(differences, " and ");
    Err(failure(
        format!("kindlb (pid {}) is already running, without {without}", identity.pid),
        help,
    ))
}

pub async fn restart(given: &Flags) -> Result<String> {
    let _turn = Turn::wait().await?;
    let found = Peer::current().await?;
    let mut starting = Some(Starting::announce());
    let Some(peer) = found else {
        check_none_out_of_reach().await?;
        return Ok(describe("is running", &launch(given, &mut starting, Ending::Stop).await?));
    };
    let before = Flags::of_daemon(&peer.identity);
    let flags = before.clone().overridden_by(given);
    check_replaceable(&peer.identity, &flags)?;
    release_dropped(&peer, &before, &flags).await?;
    peer.end(Ending::HandOver).await?;

    match launch(&flags, &mut starting, Ending::HandOver).await {
        Ok(identity) => Ok(describe("has restarted", &identity)),
        Err(error) if flags == before => Err(error),
        // Other jobs may depend on it, so a wrong flag must not leave them with nothing.
        Err(error) => {
            match error.downcast_ref::<NotStarted>() {
                Some(not_started) => not_started.show_log(),
                None => tracing::error!("{}", explain(&error)),
            }
            let identity = launch(&before, &mut starting, Ending::HandOver).await?;
            Err(failure(
                format!(
                    "kindlb does not start with `{given}`, so it runs as before, as pid {}",
                    identity.pid
                ),
                "mend the cause above, and run this again",
            ))
        }
    }
}

/// Checks all that can be known while the old one still serves.
fn check_replaceable(identity: &Identity, flags: &Flags) -> Result<()> {
    let which = format!("kindlb (pid {})", identity.pid);
    if let Some(restart) = &identity.launch.managed_restart {
        return Err(failure(format!("{which} runs as a service"), format!("run `{restart}`")));
    }
    if identity.launch.is_elevated == Some(true) && !os::is_elevated() {
        let what = format!("{which} runs as {}, and this command does not", os::PRIVILEGE);
        return Err(failure(what, os::ELEVATE));
    }
    let cli = parse(["kindlb".to_owned()].into_iter().chain(flags.words()).map(Into::into))?;
    cli.run.options().map(drop).map_err(|fault| {
        let kept = flags.words().join(" ");
        failure(fault, format!("with those of {which}, the flags would be `{kept}`; to drop one, use `stop` and `start`"))
    })
}

/// A cluster that the new flags leave out would keep statuses that lead nowhere.
async fn release_dropped(peer: &Peer, before: &Flags, flags: &Flags) -> Result<()> {
    if flags.clusters() == before.clusters() || !peer.identity.takes_changes {
        return Ok(());
    }
    let served = peer.report().await?.clusters.into_iter().map(|cluster| cluster.name);
    let dropped: Vec<String> = served.filter(|name| !flags.clusters().contains(name)).collect();
    peer.release(&dropped).await.map(drop)
}

/// Starts a daemon, and waits until it serves. One that can serve no network ends as `if_useless` says.
async fn launch(
    flags: &Flags,
    starting: &mut Option<Starting>,
    if_useless: Ending,
) -> Result<Identity> {
    let (log, mut tail) = Tail::open_for_daemon()?;
    let mut command = Command::new(env::current_exe()?);
    command.arg("start").args(flags.words()).env(LOG_VARIABLE, &tail.path);
    for variable in Flags::variables() {
        command.env_remove(variable);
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
            // A `stop` may have come in between, and the next round shows that.
            let Ok(Report { networks, .. }) = peer.report().await else { continue };
            if let Some(error) = networks
                .first()
                .and_then(|first| first.error.clone())
                .filter(|_| networks.iter().all(|network| network.error.is_some()))
            {
                peer.end(if_useless).await.ok();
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

/// With no `clusters` it stops kindlb, whatever that serves.
pub async fn stop(clusters: &[String]) -> Result<String> {
    // A release in the middle of a restart would be forgotten by the new process.
    let _turn = if clusters.is_empty() { None } else { Some(Turn::wait().await?) };
    let Some(peer) = Peer::current().await? else {
        if has_leftovers(check_none_out_of_reach().await?.as_ref()).await {
            tracing::warn!(
                "load balancers of an earlier kindlb are still in place; {}",
                System::THIS.start_or_clean_up()
            );
        }
        return Ok("kindlb is not running\n".to_owned());
    };
    let which = format!("kindlb (pid {})", peer.identity.pid);
    if clusters.is_empty() {
        peer.end(Ending::Stop).await?;
    } else if peer.release(clusters).await? == Change::Made {
        let named = Flags::of_daemon(&peer.identity).clusters().to_vec();
        let (served, unknown): (Vec<_>, Vec<_>) =
            clusters.iter().cloned().partition(|it| named.is_empty() || named.contains(it));
        let lines =
            cluster_lines(&served, "released") + &cluster_lines(&unknown, "it was not served");
        return Ok(format!("{lines}{which} goes on for the other clusters\n"));
    }
    Ok(format!("{which} has stopped\n"))
}

/// Returns the running kindlb, or says why there is none to ask.
pub async fn running() -> Result<Peer> {
    if let Some(peer) = Peer::current().await? {
        return Ok(peer);
    }
    check_none_out_of_reach().await?;
    let help = format!("start it with {}", System::THIS.privileged("kindlb start"));
    Err(failure("kindlb is not running", help))
}

/// Returns the engine, if there is one.
async fn check_none_out_of_reach() -> Result<Option<Engine>> {
    let engine = Engine::discover().await.ok();
    out_of_reach(engine.as_ref()).await.map_or(Ok(engine), Err)
}

/// Says why a kindlb that serves the engine cannot be talked to.
async fn out_of_reach(engine: Option<&Engine>) -> Option<anyhow::Error> {
    let help = System::THIS.reach_daemon(os::is_elevated());
    if let Some(engine) = engine {
        match Lock::check_free(engine).await {
            Err(error) if error.is::<LockHeld>() => {
                return Some(failure(error.downcast_ref::<Failure>()?, help));
            }
            // A socket's file may outlive its daemon, but a pipe does not.
            Ok(()) if System::THIS != System::Windows => return None,
            Ok(()) | Err(_) => {}
        }
    }
    Peer::any_closed_to_us().await.then(|| failure("another user's kindlb is running", help))
}

fn cluster_lines(clusters: &[String], state: &str) -> String {
    clusters.iter().map(|name| format!("cluster {}: {state}\n", printable(name))).collect()
}

fn describe(state: &str, identity: &Identity) -> String {
    let log = (identity.launch.log.as_ref())
        .map_or("where it was started".to_owned(), |path| format!("in {}", path.display()));
    format!("kindlb {state} as pid {}; its log is {log}\n", identity.pid)
}
