//! `kindlb enable` and `disable`.

use std::env;

use anyhow::Result;

use super::launch::{Runner, launch};
use super::restart::replace;
use super::resume::put_back;
use super::{LOCK_DEADLINE, describe};
use crate::autostart::{self, Variables};
use crate::cli::flags::Flags;
use crate::cli::running::check_no_unreachable_daemon;
use crate::control::{Ending, Peer, Starting, lock_commands};
use crate::engine;
use crate::error::failure;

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
    let (found, runner) = (Peer::current().await?, Runner::ServiceManager(engine_variables()));
    let mut starting = Starting::announce();
    let (flags, earlier) = (given.clone().with_defaults(), autostart::saved());
    let outcome = match found {
        Some(Peer { identity, .. }) if identity.launch.managed_restart.is_some() => {
            return Err(failure(
                format!("{identity} runs as a service or a container of your own"),
                "turn that off, as `sudo systemctl disable --now kindlb` does, and run this again",
            ));
        }
        Some(peer) => replace(&peer, &flags, &runner, &mut starting, ENABLED).await,
        None => {
            check_no_unreachable_daemon().await?;
            let launched = launch(&flags, &runner, &mut starting, None).await;
            launched.map(|new| new.summary + &describe(ENABLED, &new.identity))
        }
    };
    outcome.inspect_err(|_| put_back(earlier))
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
