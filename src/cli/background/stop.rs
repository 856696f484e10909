//! `kindlb stop`.

use std::time::Duration;

use anyhow::Result;

use super::{LOCK_DEADLINE, cluster_line};
use crate::cli::flags::Flags;
use crate::cli::running::check_no_unreachable_daemon;
use crate::control::{Change, CommandLock, Ending, Peer};
use crate::daemon::cleanup::has_leftovers;
use crate::model::System;
use crate::model::text::{join, printable};

/// Long enough for a restart. A hanging `start` must not block `stop`.
const SHORT_LOCK_DEADLINE: Duration = Duration::from_secs(10);

/// With no `clusters`, stops the daemon whatever it serves.
pub async fn stop(clusters: &[String]) -> Result<String> {
    // Wait out a restart, or the new process would miss this command.
    let _lock = match clusters {
        [] => CommandLock::wait(SHORT_LOCK_DEADLINE).await.ok(),
        _ => Some(CommandLock::wait(LOCK_DEADLINE).await?),
    };
    let Some(peer) = Peer::current().await? else {
        if has_leftovers(check_no_unreachable_daemon().await?.as_ref()).await {
            tracing::warn!(
                "load balancers of an earlier kindlb are still in place; {}",
                System::THIS.start_or_clean_up()
            );
        }
        return Ok("kindlb is not running\n".to_owned());
    };
    let identity = &peer.identity;
    let stopped = format!("{identity} has stopped\n");
    if clusters.is_empty() {
        return peer.end(Ending::Stop).await.map(|()| stopped);
    }
    let served = Flags::of_daemon(identity)?.filter();
    if peer.release(clusters).await? == Change::Ended {
        return Ok(stopped);
    }
    let line = |name: &String| {
        cluster_line(name, if served.admits(name) { "released" } else { "it was not served" })
    };
    let rest = served.without(clusters).unwrap_or_default().named;
    let rest = if rest.is_empty() { "all other clusters".to_owned() } else { join(rest, ", ") };
    let lines = join(clusters.iter().map(line), "");
    Ok(format!("{lines}{identity} goes on for {}\n", printable(&rest)))
}
