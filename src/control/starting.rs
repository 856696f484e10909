//! The file locks that order commands where no control socket can: while a kindlb starts or is replaced.

use std::fs::{File, TryLockError};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};

use crate::error::failure;
use crate::os;
use crate::task::within;

const FILE: &str = "starting.lock";
const TURN_FILE: &str = "turn.lock";
/// Finding an engine that sleeps and watching a dead kindlb's lock take 20 s together.
const PATIENCE: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(3000);

/// Each process that is starting holds a shared lock on one file. Only its own user can open that,
/// because whoever can lock it can keep kindlb from starting.
pub struct Starting {
    _lock: Option<File>,
}

impl Starting {
    /// A kindlb that has no state folder will have no control socket either.
    pub fn announce() -> Self {
        let lock = || {
            let file = os::private_file().open(os::state_folder().ok()?.join(FILE)).ok()?;
            file.lock_shared().ok()?;
            Some(file)
        };
        Self { _lock: lock() }
    }

    pub(super) async fn wait_for_all() {
        for folder in os::state_folders() {
            let Ok(file) = File::open(folder.join(FILE)) else { continue };
            (|| async { file.try_lock() }).retry(PATIENCE).when(is_held).await.ok();
        }
    }
}

/// One user's commands that start a kindlb, or may end it for others, take turns. Before any node
/// runs there is no lock on the engine, so two starts at the same moment would make two daemons.
pub struct Turn {
    _lock: Option<File>,
}

impl Turn {
    /// Root's file is closed to the user behind sudo too, who could otherwise keep root from starting.
    pub async fn wait(limit: Duration) -> Result<Self> {
        // Without a state folder no kindlb can be started, but a running one can still be found.
        let Ok(folder) = os::state_folder() else { return Ok(Self { _lock: None }) };
        let path = folder.join(TURN_FILE);
        let opened = os::private_file().open(&path);
        let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
        let locking = (|| async { file.try_lock() }).retry(PATIENCE.without_max_times());
        within(limit, locking.when(is_held)).await.map_err(|error| {
            failure(
                format!("cannot lock {}: {error}", path.display()),
                "end the other `kindlb start`, `stop` or `restart`",
            )
        })?;
        Ok(Self { _lock: Some(file) })
    }
}

fn is_held(error: &TryLockError) -> bool {
    matches!(error, TryLockError::WouldBlock)
}
