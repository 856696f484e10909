//! Has the system's service manager run kindlb at each boot, for `kindlb enable`.

mod definition;
mod launchd;
mod program;
mod scheduler;
mod systemd;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

pub use self::definition::{COMMAND, Settings, Variables};
use self::definition::{Definition, MARK};
use crate::error::failure;
use crate::model::System;
use crate::os;

/// Fails, before anything is changed, if kindlb cannot be enabled or disabled here.
pub fn check_possible(command: &str) -> Result<()> {
    if System::THIS == System::Linux && !Path::new(systemd::RUNS).is_dir() {
        return Err(failure(
            format!("`kindlb {command}` needs systemd, which does not run on this machine"),
            "have your init system run `kindlb run`; under WSL2, set systemd=true in /etc/wsl.conf",
        ));
    }
    if !os::is_elevated() {
        return Err(failure(format!("`kindlb {command}` needs {}", os::PRIVILEGE), os::ELEVATE));
    }
    let path = definition_path();
    if path.symlink_metadata().is_ok() && !is_enabled() {
        let what = format!("{} exists, and `kindlb enable` has not written it", path.display());
        return Err(failure(what, "stop what it runs and remove it, then run this again"));
    }
    Ok(())
}

pub fn is_enabled() -> bool {
    let mut bytes = fs::read(definition_path()).unwrap_or_default();
    // The task's file is in UTF-16.
    bytes.retain(|byte| *byte != 0);
    String::from_utf8_lossy(&bytes).contains(MARK)
}

/// Returns what was last registered, if kindlb is enabled.
pub fn saved() -> Option<Settings> {
    serde_json::from_slice(&fs::read(settings_path()).ok()?).ok().filter(|_| is_enabled())
}

/// Has the service manager run kindlb with these settings from the next boot on.
pub fn register(settings: &Settings) -> Result<()> {
    let definition = Definition::new(program::install()?, settings.clone())?;
    let (content, commands) = match System::THIS {
        System::Linux => (systemd::unit(&definition).into_bytes(), systemd::REGISTER),
        System::MacOs => (launchd::plist(&definition).into_bytes(), launchd::REGISTER),
        System::Windows => (scheduler::task(&definition, &scheduler::user()), scheduler::REGISTER),
    };
    os::replace_file(&settings_path(), &serde_json::to_vec(settings)?, 0o600)?;
    os::replace_file(&definition_path(), &content, 0o644)?;
    run_all(commands)
}

/// Starts what is registered. Any earlier kindlb must have ended.
pub fn start() -> Result<()> {
    run_all(match System::THIS {
        System::Linux => systemd::START,
        System::MacOs => launchd::START,
        System::Windows => scheduler::START,
    })
}

/// Undoes [`register`] and [`start`], as far as that has got.
pub fn disable() -> Result<()> {
    if is_enabled() {
        run_all(match System::THIS {
            System::Linux => systemd::DISABLE,
            System::MacOs => launchd::DISABLE,
            System::Windows => scheduler::DISABLE,
        })?;
        os::remove_file(&definition_path())?;
    }
    if System::THIS == System::Linux {
        run_all(systemd::FORGET)?;
    }
    os::remove_file(&settings_path())?;
    program::uninstall()
}

fn settings_path() -> PathBuf {
    match System::THIS {
        System::Linux | System::MacOs => "/etc/kindlb-autostart.json".into(),
        System::Windows => program::copy_path().with_file_name("settings.json"),
    }
}

fn definition_path() -> PathBuf {
    match System::THIS {
        System::Linux => systemd::UNIT.into(),
        System::MacOs => launchd::PLIST.into(),
        System::Windows => program::copy_path().with_file_name("task.xml"),
    }
}

/// As in a unit, a line that begins with `-` may fail. The word `FILE` stands for the definition's path.
fn run_all(lines: &[&str]) -> Result<()> {
    for line in lines {
        let path = definition_path();
        let word = |word| if word == "FILE" { path.as_os_str() } else { OsStr::new(word) };
        let words = Vec::from_iter(line.trim_start_matches('-').split(' ').map(word));
        let outcome = os::run(Command::new(words[0]).args(&words[1..]).stdin(Stdio::null()));
        if !line.starts_with('-') {
            outcome?;
        }
    }
    Ok(())
}
