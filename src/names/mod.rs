//! Keeps kindlb's block in this machine's hosts file.

mod block;
mod rewrite;
#[cfg(test)]
mod tests;

use std::fs::{self, OpenOptions};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::error::{WarnOnce, failure};
use crate::model::Hosts;
use crate::os;

/// How often to check that no other program has removed the block.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A write is retried when another program changes the file meanwhile.
const ATTEMPTS: usize = 8;

pub struct HostsFile {
    path: PathBuf,
    warning: WarnOnce,
}

impl HostsFile {
    pub fn at(path: PathBuf) -> Self {
        Self { path, warning: WarnOnce::default() }
    }

    /// Checks that the file is writable, and returns the names already in our block. Changes nothing.
    pub fn open(&self) -> Result<Hosts> {
        OpenOptions::new()
            .write(true)
            .open(&self.path)
            .map_err(|error| self.write_error(&error))?;
        Ok(block::entries(&self.read()?))
    }

    /// An error is logged once, and the next call tries again.
    pub fn keep(&mut self, hosts: &Hosts) {
        let outcome = self.write(hosts);
        self.warning.track(outcome);
    }

    pub fn has_block(&self) -> bool {
        fs::read(&self.path).is_ok_and(|found| block::without_ours(&found) != found)
    }

    /// A file that has no block is not opened for writing, so this needs no privilege then.
    pub fn clear(&self) -> Result<()> {
        if self.has_block() { self.write(&Hosts::new()) } else { Ok(()) }
    }

    fn write(&self, hosts: &Hosts) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let found = self.read()?;
            let wanted = block::with_block(&found, hosts);
            // Another program may want its own lines last too, so the block moves only when it changes.
            let is_in_place = !hosts.is_empty()
                && wanted.len() == found.len()
                && block::entries(&found) == *hosts;
            if wanted == found || is_in_place {
                return Ok(());
            }
            rewrite::rewrite(&self.path, &found, &wanted)
                .map_err(|error| self.write_error(&error))?;
        }
        Err(failure(
            format!("another program keeps changing {}", self.path.display()),
            "stop that program",
        ))
    }

    fn read(&self) -> Result<Vec<u8>> {
        let found = fs::read(&self.path).map_err(|error| self.write_error(&error))?;
        if found.contains(&0) {
            return Err(failure(
                format!(
                    "{} has zero bytes in it, as UTF-16 has, and kindlb cannot add lines to such a file",
                    self.path.display()
                ),
                "save it as UTF-8 or ANSI, or leave out --names",
            ));
        }
        Ok(found)
    }

    fn write_error(&self, error: &io::Error) -> anyhow::Error {
        let help = match error.kind() {
            io::ErrorKind::PermissionDenied if !os::is_elevated() => os::ELEVATE,
            io::ErrorKind::NotFound => "create it",
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "make room on its disk",
            _ => "make the file writable",
        };
        failure(
            format!("cannot write the names to {}: {error}", self.path.display()),
            format!("{help}, or leave out --names"),
        )
    }
}
