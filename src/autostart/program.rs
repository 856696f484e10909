//! The program that the service manager runs.
//!
//! It runs with privileges, so it must be one that no ordinary user can replace. Any other, such as
//! one in `~/.cargo/bin`, is copied.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};

use crate::model::System;
use crate::os;

pub fn copy_path() -> PathBuf {
    match System::THIS {
        System::Linux => "/usr/local/libexec/kindlb".into(),
        System::MacOs => "/Library/PrivilegedHelperTools/dev.kindlb".into(),
        System::Windows => {
            let programs = env::var_os("ProgramFiles").unwrap_or(r"C:\Program Files".into());
            Path::new(&programs).join(r"kindlb\autostart\kindlb.exe")
        }
    }
}

/// Returns the path of this program, or of its copy.
pub fn install() -> Result<PathBuf> {
    let (own, copy) = (env::current_exe().and_then(fs::canonicalize)?, copy_path());
    if fs::canonicalize(&copy).is_ok_and(|copy| copy == own) {
        return Ok(copy);
    }
    if own.ancestors().all(os::only_root_can_write) {
        return uninstall().map(|()| own);
    }
    replace(&copy, &fs::read(own)?, 0o755).map(|()| copy)
}

pub fn uninstall() -> Result<()> {
    remove(&copy_path())
}

/// Writes a file whole or not at all, also across a power cut.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let new = path.with_added_extension("new");
        let mut file = os::private_file().truncate(true).open(&new)?;
        io::Write::write_all(&mut file, content)?;
        os::set_mode(&file, mode)?;
        file.sync_all()?;
        drop(file);
        fs::rename(new, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {}", path.display())),
    }
}
