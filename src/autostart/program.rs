//! The program that the service manager runs.
//!
//! It runs with privileges, so it must be one that no ordinary user can replace. Any other, such as
//! one in `~/.cargo/bin`, is copied.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;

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
    os::replace_file(&copy, &fs::read(own)?, 0o755).map(|()| copy)
}

pub fn uninstall() -> Result<()> {
    os::remove_file(&copy_path())
}
