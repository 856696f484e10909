//! The log file of a kindlb in the background, and `kindlb logs`.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::log_sinks::open_for_append;
use super::output::write_result;
use crate::control::Peer;
use crate::error::failure;
use crate::model::System;
use crate::os;

/// `start` sets this variable to the log's path, which also tells the child that it is the daemon.
pub const LOG_VARIABLE: &str = "KINDLB_STARTED_WITH_LOG";
const FILE: &str = "kindlb.log";
/// A start begins a new log if the old one is larger than this.
const MAX_OLD_LOG_BYTES: u64 = 1 << 20;
const POLL: Duration = Duration::from_millis(100);

pub fn path() -> Result<PathBuf> {
    Ok(os::state_folder()?.join(FILE))
}

/// A log file, and how far it has been read.
pub struct Tail {
    pub path: PathBuf,
    offset: u64,
}

impl Tail {
    /// Opens the log for a daemon that is about to start. The tail begins with that daemon's lines.
    pub fn open_for_daemon() -> Result<(File, Self)> {
        let path = path()?;
        let log = open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let offset = log.metadata()?.len();
        Ok((log, Self { path, offset }))
    }

    /// Returns what has been added since the last call.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let (mut log, mut lines) = (File::open(&self.path)?, Vec::new());
        // The log was rotated, or replaced by a new start.
        if log.metadata()?.len() < self.offset {
            self.offset = 0;
        }
        log.seek(SeekFrom::Start(self.offset))?;
        self.offset += log.read_to_end(&mut lines)? as u64;
        Ok(lines)
    }
}

fn open(path: &Path) -> io::Result<File> {
    let is_unfit =
        |old: Metadata| old.len() > MAX_OLD_LOG_BYTES || !os::belongs_to_invoking_user(&old);
    if fs::metadata(path).is_ok_and(is_unfit) {
        fs::remove_file(path)?;
    }
    open_for_append(path)
}

pub async fn show(follow: bool) -> Result<()> {
    let mut tail = Tail { path: find().await?, offset: 0 };
    let mut lines = tail.read().map_err(|error| {
        let help = System::THIS.reach_daemon(os::is_elevated());
        failure(format!("cannot read {}: {error}", tail.path.display()), help)
    })?;
    loop {
        write_result(lines)?;
        if !follow {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
        // The file is missing for a moment while a start replaces it.
        lines = tail.read().unwrap_or_default();
    }
}

async fn find() -> Result<PathBuf> {
    // Ignore a daemon that does not answer: that is when its log is needed most.
    if let Ok(Some(Peer { identity, .. })) = Peer::current().await {
        return identity.launch.log.clone().ok_or_else(|| {
            failure(
                format!("{identity} runs in the foreground, and has no log file"),
                "its log is in the terminal, the service manager or the container that runs it",
            )
        });
    }
    let logs = os::state_folders().into_iter().map(|folder| folder.join(FILE));
    let dated = logs.filter_map(|path| Some((fs::metadata(&path).ok()?.modified().ok()?, path)));
    dated.max().map(|(_, path)| path).ok_or_else(|| {
        let help = format!("{} begins one", System::THIS.privileged("kindlb start"));
        failure("there is no log of a kindlb in the background", help)
    })
}
