//! File locks that order commands while there is no control socket: during a start or a restart.

use std::fs::{File, TryLockError};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};

use crate::error::failure;
use crate::os;
use crate::task::within;

const FILE: &str = "starting.lock";
const COMMAND_LOCK_FILE: &str = "turn.lock";
/// Waking a sleeping engine and outwaiting a dead daemon's lock take 20 s together.
const LOCK_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(3000);

/// Each starting process holds a shared lock on one file. The file is private to its user, because anyone
/// who can lock it can keep kindlb from starting.
pub struct Starting {
    _lock: File,
}

impl Starting {
    /// A kindlb that has no state folder will have no control socket either.
    pub fn announce() -> Option<Self> {
        let file = os::private_file().open(os::state_folder().ok()?.join(FILE)).ok()?;
        file.lock_shared().ok()?;
        Some(Self { _lock: file })
    }

    pub(super) async fn wait_for_all() {
        for folder in os::state_folders() {
            let Ok(file) = File::open(folder.join(FILE)) else { continue };
            (|| async { file.try_lock() }).retry(LOCK_RETRIES).when(is_held).await.ok();
        }
    }
}

/// Serialises one user's `start`, `stop` and `restart`. The engine's lock exists only while a node runs,
/// so two concurrent starts could otherwise make two daemons.
///
/// Root's lock file is closed even to the sudo user, who could otherwise keep root from starting.
pub async fn lock_commands(limit: Duration) -> Result<Option<File>> {
    // Without a state folder no kindlb can be started, but a running one can still be found.
    let Ok(folder) = os::state_folder() else { return Ok(None) };
    let path = folder.join(COMMAND_LOCK_FILE);
    let opened = os::private_file().open(&path);
    let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
    let locking = (|| async { file.try_lock() }).retry(LOCK_RETRIES.without_max_times());
    within(limit, locking.when(is_held)).await.map_err(|error| {
        failure(
            format!("cannot lock {}: {error}", path.display()),
            "end the other `kindlb start`, `stop` or `restart`",
        )
    })?;
    Ok(Some(file))
}

fn is_held(error: &TryLockError) -> bool {
    matches!(error, TryLockError::WouldBlock)
}
