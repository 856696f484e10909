//! Changes to files that must not be left half done.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};

use super::native::{private_file, set_mode};

/// Writes a file whole or not at all, also across a power cut.
pub fn replace_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let new = path.with_added_extension("new");
        let mut file = private_file().truncate(true).open(&new)?;
        io::Write::write_all(&mut file, content)?;
        set_mode(&file, mode)?;
        file.sync_all()?;
        drop(file);
        fs::rename(new, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A file that is missing counts as removed.
pub fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {}", path.display())),
    }
}
