//! `kindlb enable` and `disable`.

use std::env;

use anyhow::Result;

use super::launch::{Runner, launch};
use super::restart::replace;
use super::{LOCK_DEADLINE, describe};
use crate::autostart::{self, Variables};
use crate::cli::flags::Flags;
use crate::cli::running::check_no_unreachable_daemon;
use crate::control::{Ending, Peer, Starting, lock_commands};
use crate::engine;
use crate::error::{explain, failure};

const ENABLED: &str = "is enabled, and runs";

/// Returns the variables that say whose engine is meant, and which.
pub fn engine_variables() -> Variables {
    let value = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    engine::VARIABLES.iter().filter_map(|name| Some((name.to_string(), value(name)?))).collect()
}

/// A kindlb that runs already is replaced, and its addresses stay.
pub async fn enable(given: &Flags) -> Result<String> {
    autostart::check_possible("enable")?;
    let _lock = lock_commands(LOCK_DEADLINE).await?;
    let (found, mut variables) = (Peer::current().await?, engine_variables());
    let mut starting = Starting::announce();
    let flags = given.clone().with_defaults();
    let Some(peer) = found else {
        check_no_unreachable_daemon().await?;
        let runner = Runner::ServiceManager(variables);
        let launched =
            launch(&flags, &runner, &mut starting, None).await.inspect_err(|_| undo())?;
        return Ok(launched.summary() + &describe(ENABLED, &launched.identity));
    };
    let old = &peer.identity;
    if old.launch.managed_restart.is_some() {
        return Err(failure(
            format!("{old} runs as a service or a container of your own"),
            "turn that off, as `sudo systemctl disable --now kindlb` does, and run this again",
        ));
    }
    // sudo drops DOCKER_HOST, which the old daemon may have been started with.
    if !old.launch.finds_engine && engine::chosen()?.is_none() {
        variables.insert("DOCKER_HOST".to_owned(), old.engine.clone());
    }
    let runner = Runner::ServiceManager(variables);
    let outcome = replace(&peer, &flags, &runner, &mut starting, ENABLED).await;
    outcome.inspect_err(|_| {
        if old.launch.autostart.is_none() {
            undo();
        }
    })
}

/// Flags that do not work now must not come back with the next boot.
fn undo() {
    if let Err(error) = autostart::disable() {
        tracing::error!("{}", explain(&error));
    }
}

pub async fn disable() -> Result<String> {
    autostart::check_possible("disable")?;
    let _lock = lock_commands(LOCK_DEADLINE).await?;
    if !autostart::is_enabled() {
        return Ok("kindlb is not enabled\n".to_owned());
    }
    let peer = Peer::all().await.into_iter().find(|peer| peer.identity.launch.autostart.is_some());
    let stopped = match &peer {
        Some(peer) => {
            peer.end(Ending::Stop).await.map(|()| format!("{} has stopped\n", peer.identity))
        }
        None => Ok(String::new()),
    };
    autostart::disable()?;
    Ok(stopped? + "kindlb is disabled, and no longer starts at boot\n")
}
