//! The container engine: finding it, the kind clusters on it, and our own containers.

mod candidates;
mod convert;
mod discover;
mod exec;
#[cfg(test)]
pub mod fake;
mod files;
mod helpers;
mod hold;
mod inventory;
mod lock;
mod others;
mod reserve;
mod start;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::Docker;
use tokio_util::task::TaskTracker;

pub use self::candidates::{PREFERRED_VARIABLE, VARIABLES, candidates, chosen, is_same_engine};
pub use self::exec::{Session, SessionInput, SessionOutput};
pub use self::helpers::{Helper, HelperRole};
pub use self::inventory::EngineAway;
pub use self::lock::{Lock, LockHeld};
pub use self::start::HelperSpec;
pub use self::watch::InventoryWatch;
use crate::model::EngineInfo;
use crate::task::within;

/// The deadline of a call that only reads.
const QUICK: Duration = Duration::from_secs(5);
/// The deadline for starting or removing a container, which may publish many ports.
const SLOW: Duration = Duration::from_secs(60);
/// How often the engine is asked whether a container has gone.
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    pub info: Arc<EngineInfo>,
    /// The containers of ours that are being started.
    starts: TaskTracker,
}

impl Engine {
    /// Runs `work` for as long as the engine shows that it is slow and not hung.
    pub async fn while_it_answers<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let hung = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if let Err(error) = within(Duration::from_secs(3), self.docker.ping()).await {
                    return error.context("the engine does not answer");
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            error = hung => Err(error),
        }
    }

    /// Returns the ID of a running container's first process, in the engine's PID namespace.
    pub async fn first_process(&self, container: &str) -> Result<i64> {
        let found = within(QUICK, self.docker.inspect_container(container, None)).await?;
        let id = found.state.and_then(|state| state.pid).filter(|id| *id > 0);
        id.context("the container is not running")
    }
}

/// Returns the filters of a listing or of an event stream, each with the values that it admits.
fn filters(given: &[(&str, &[&str])]) -> Option<HashMap<String, Vec<String>>> {
    let owned = |values: &[&str]| values.iter().map(ToString::to_string).collect();
    Some(given.iter().map(|(key, values)| (key.to_string(), owned(values))).collect())
}

/// Returns the HTTP status with which the engine refused a call.
fn status_of(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(bollard::errors::Error::DockerResponseServerError { status_code, .. }) => {
            Some(*status_code)
        }
        _ => None,
    }
}

/// Podman reports a name that is taken as a server error.
fn is_name_taken(error: &anyhow::Error) -> bool {
    error.to_string().contains("already in use")
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    status_of(error) == Some(404)
}
