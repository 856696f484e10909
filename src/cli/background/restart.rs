//! `kindlb restart`.

use anyhow::Result;

use super::launch::{Launched, NotStarted, Runner, launch};
use super::resume::resume;
use super::{LOCK_DEADLINE, cluster_line, describe};
use crate::cli::flags::Flags;
use crate::cli::parse::parse_flags;
use crate::cli::running::check_no_unreachable_daemon;
use crate::control::{Ending, Identity, Peer, Starting, lock_commands};
use crate::error::{explain, failure};
use crate::model::System;
use crate::model::text::{join, printable};
use crate::os;

/// `typed` names the flags in `given` that come from the command line, and `turned_off` those to drop.
pub async fn restart(given: &Flags, typed: &[String], turned_off: &[String]) -> Result<String> {
    let dropped: Vec<String> =
        turned_off.iter().filter(|name| !typed.contains(name)).cloned().collect();
    let _lock = lock_commands(LOCK_DEADLINE).await?;
    let found = Peer::current().await?;
    let mut starting = Starting::announce();
    let Some(peer) = found else {
        check_no_unreachable_daemon().await?;
        let edit = |saved: Flags| saved.overridden_by(given, typed).without(&dropped);
        if let Some(resumed) = resume(&mut starting, edit).await? {
            return Ok(resumed);
        }
        let flags = given.clone().without(&dropped);
        return Ok(launch(&flags, &Runner::Detached, &mut starting, None).await?.describe());
    };
    let flags = Flags::of_daemon(&peer.identity)?.overridden_by(given, typed).without(&dropped);
    replace(&peer, &flags, &Runner::of(&peer.identity), &mut starting, "has restarted").await
}

/// Ends the daemon, and launches one that takes its load balancers over. `state` is said of the new one.
pub async fn replace(
    peer: &Peer,
    flags: &Flags,
    runner: &Runner,
    starting: &mut Option<Starting>,
    state: &str,
) -> Result<String> {
    let old = &peer.identity;
    let before = Flags::of_daemon(old)?;
    let changes = printable(&flags.changes_from(&before).join(" "));
    check_replaceable(old, flags)?;
    let released = release_dropped(peer, &before, flags).await?;
    peer.end(Ending::Replace).await?;

    let error = match launch(flags, runner, starting, Some(old)).await {
        Ok(launched) => {
            let summary = match changes.as_str() {
                "" => launched.summary,
                changes => format!("applied `{changes}`; see `kindlb status`\n"),
            };
            return Ok(released + &summary + &describe(state, &launched.identity));
        }
        Err(error) => error,
    };
    show(&error);
    // Other jobs may depend on the daemon, so a bad flag falls back to the old flags.
    let fallback = if (flags, runner) == (&before, &Runner::of(old)) {
        None
    } else {
        launch(&before, &Runner::of(old), starting, Some(old)).await.inspect_err(show).ok()
    };
    Err(match fallback {
        Some(Launched { identity, .. }) => failure(
            match changes.as_str() {
                "" => format!("it does not start as a service, so {identity} runs as before"),
                _ => format!("it does not start with `{changes}`, so {identity} runs as before"),
            },
            "mend the cause above, and run this again",
        ),
        None => failure(
            format!("{old} has ended, and no new one has started"),
            format!("mend the cause above, then {}", System::THIS.start_or_clean_up()),
        ),
    })
}

fn show(error: &anyhow::Error) {
    match error.downcast_ref::<NotStarted>() {
        Some(not_started) => not_started.show_log(),
        None => tracing::error!("{}", explain(error)),
    }
}

/// Runs every check that is possible before the old daemon is stopped.
fn check_replaceable(identity: &Identity, flags: &Flags) -> Result<()> {
    if let Some(restart) = &identity.launch.managed_restart {
        return Err(failure(format!("{identity} runs as a service"), format!("run `{restart}`")));
    }
    if identity.launch.is_elevated && !os::is_elevated() {
        let what = format!("{identity} runs as {}, and this command does not", os::PRIVILEGE);
        return Err(failure(what, os::ELEVATE));
    }
    let cli = parse_flags(&flags.words())?;
    cli.run.options().map(drop).map_err(|problem| {
        let kept = flags.words().join(" ");
        failure(
            problem,
            format!(
                "with those of {identity}, the flags would be `{kept}`; to drop one, add --no-FLAG"
            ),
        )
    })
}

/// Releases the clusters that the new flags leave out, whose statuses would go stale. Returns a line for each.
async fn release_dropped(peer: &Peer, before: &Flags, flags: &Flags) -> Result<String> {
    let drops_none = flags.clusters().is_empty() || flags.clusters() == before.clusters();
    if drops_none || peer.identity.standby.is_some() {
        return Ok(String::new());
    }
    let served = peer.report().await?.clusters.into_iter().map(|cluster| cluster.name);
    let dropped: Vec<String> = served.filter(|name| !flags.clusters().contains(name)).collect();
    if !dropped.is_empty() {
        // Add the new clusters first, or releasing the last old one would stop the daemon. An error is
        // ignored, because the new clusters may need the new flags.
        peer.serve(flags.clusters()).await.ok();
        peer.release(&dropped).await?;
    }
    Ok(join(dropped.iter().map(|name| cluster_line(name, "released")), ""))
}
