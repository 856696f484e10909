//! `kindlb start`: launches a daemon, or joins the one that runs.

use anyhow::Result;

use super::launch::{NotStarted, Runner, launch};
use super::resume::resume;
use super::{LOCK_DEADLINE, cluster_line, describe, describe_clusters};
use crate::cli::flags::Flags;
use crate::cli::running::unreachable_daemon;
use crate::control::{Change, Identity, Peer, Starting, lock_commands};
use crate::engine::Engine;
use crate::error::failure;
use crate::model::text::{join, printable};
use crate::model::{Report, System};
use crate::os;

/// `given` are the flags that were typed or set by a variable. Returns the text for the user.
pub async fn start(given: &Flags) -> Result<String> {
    let _lock = lock_commands(LOCK_DEADLINE).await?;
    let mut starting = Starting::announce();
    if let Some(joined) = join_running(given).await? {
        return Ok(joined);
    }
    if given.is_empty()
        && Peer::all().await.is_empty()
        && let Some(resumed) = resume(&mut starting, |saved| saved).await?
    {
        return Ok(resumed);
    }
    match launch(given, &Runner::Detached, &mut starting, None).await {
        // Another user's job may have started a daemon concurrently.
        Err(error) if error.is::<NotStarted>() => join_running(given).await?.ok_or(error),
        launched => Ok(launched?.describe()),
    }
}

/// Returns `None` if no daemon serves the engine. Fails if the daemon's flags do not satisfy `given`.
async fn join_running(given: &Flags) -> Result<Option<String>> {
    let Ok(engine) = Engine::discover().await else { return Ok(None) };
    Peer::allow_for_new_engine().await;
    let Some(peer) = Peer::find(Some(&engine.info.address)).await? else {
        // No other command of this user could reach that daemon either.
        return unreachable_daemon(Some(&engine)).await.map_or(Ok(None), Err);
    };
    let running = match Flags::of_daemon(&peer.identity) {
        Err(_) if given.is_empty() => Flags::default(),
        read => read?,
    };
    check_compatible(&peer.identity, &running, given)?;
    let clusters = given.clusters();
    if peer.serve(clusters).await? == Change::Ended {
        return Ok(None);
    }
    if clusters.is_empty() && !running.clusters().is_empty() {
        let named = printable(&running.clusters().join(", "));
        tracing::warn!("it serves only {named}; add a cluster with `kindlb start --cluster NAME`");
    }
    let served = match clusters {
        // A daemon that is busy starting may have no report yet.
        [] => peer.report().await.map(|report| describe_clusters(&report)).unwrap_or_default(),
        _ => {
            let report = peer.report().await?;
            join(clusters.iter().map(|name| describe_cluster(name, &report)), "")
        }
    };
    Ok(Some(served + &describe("is already running", &peer.identity)))
}

fn describe_cluster(name: &str, report: &Report) -> String {
    let meant = name.strip_prefix("kind-").filter(|bare| report.why_unserved(bare).is_some());
    let state = match meant {
        _ if report.cluster(name).is_some() => "served",
        Some(meant) => &format!("there is none; for that context, use `--cluster {meant}`"),
        None => "it will be served once it exists",
    };
    cluster_line(name, state)
}

/// Fails if the running daemon differs from the one that `start` would launch.
fn check_compatible(identity: &Identity, running: &Flags, given: &Flags) -> Result<()> {
    let lacking = given.lacking_in(running);
    let has_use_for_root = running.get("forwarder") != ["container"];
    let lacks_root = os::is_elevated() && !identity.launch.is_elevated && has_use_for_root;
    let mut differences = Vec::from_iter(lacks_root.then(|| os::PRIVILEGE.to_owned()));
    differences.extend((!lacking.is_empty()).then(|| format!("`{lacking}`")));
    if differences.is_empty() {
        return Ok(());
    }
    let command = format!("kindlb restart {}", given.on_top_of(running));
    let help = match &identity.launch.managed_restart {
        Some(restart) => format!("change its settings, then run `{restart}`"),
        None if lacks_root || identity.launch.is_elevated => {
            format!("run {}", System::THIS.privileged(command.trim_end()))
        }
        None => format!("run `{command}`"),
    };
    let without = join(differences, " and ");
    Err(failure(format!("{identity} is already running, without {without}"), help))
}
