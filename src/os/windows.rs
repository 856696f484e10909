//! Windows.

use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use tokio::signal::windows::{
    CtrlBreak, CtrlC, CtrlClose, CtrlShutdown, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown,
};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};

use super::User;
use super::session_end::SessionEnd;

pub const DOCKER_ADDRESSES: &[&str] =
    &["npipe:////./pipe/docker_engine", "npipe:////./pipe/dockerDesktopLinuxEngine"];
pub const PODMAN_ADDRESSES: &[&str] = &["npipe:////./pipe/podman-machine-default"];
pub const PRIVILEGE: &str = "Administrator";
pub const ELEVATE: &str = "run it in a terminal opened with \"Run as administrator\"";

pub fn hosts_file() -> PathBuf {
    super::in_system32(r"drivers\etc\hosts")
}

#[expect(unsafe_code, reason = "wraps an OS call")]
pub fn is_elevated() -> bool {
    // SAFETY: it takes no arguments and only reads the process's token.
    unsafe { windows_sys::Win32::UI::Shell::IsUserAnAdmin() != 0 }
}

pub fn invoking_user() -> User {
    User { home: env::home_dir().unwrap_or_default(), runtime_folder: None }
}

pub(super) fn user_and_host() -> (String, String) {
    (env::var("USERNAME").unwrap_or_default(), env::var("COMPUTERNAME").unwrap_or_default())
}

/// The folder is inside the user's profile, which other users cannot open.
pub fn state_folder() -> Result<PathBuf> {
    let folder = PathBuf::from(env::var_os("LOCALAPPDATA").context("LOCALAPPDATA is not set")?)
        .join("kindlb");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

/// An elevated process is the same user, so these are all one folder.
pub use {
    state_folder as data_folder, state_folder as system_data_folder,
    state_folder as user_data_folder,
};

pub fn command_of_invoking_user(program: &str) -> Command {
    Command::new(program)
}

pub fn state_folders() -> Vec<PathBuf> {
    Vec::from_iter(state_folder().ok())
}

/// Returns the options for a file in the state folder, whose permissions it inherits.
pub fn private_file() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.create(true).write(true);
    options
}

/// An elevated process is the same user.
pub fn give_to_invoking_user(_: &fs::File) -> io::Result<()> {
    Ok(())
}

pub fn belongs_to_invoking_user(_: &fs::Metadata) -> bool {
    true
}

/// Access lists are not read, so no path counts as safe.
pub fn only_root_can_write(_: &Path) -> bool {
    false
}

/// A file inherits its folder's access list.
pub fn set_mode(_: &fs::File, _: u32) -> io::Result<()> {
    Ok(())
}

#[expect(unsafe_code, reason = "wraps an OS call")]
pub fn detached(command: &mut Command) -> &mut Command {
    // A daemon that inherited our caller's pipes would keep it waiting for their end.
    for handle in [io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: it only changes a flag of the handle, and fails for one that is not valid.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    const CREATE_NO_WINDOW: u32 = 0x0800_0000;
    command.creation_flags(CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW)
}

/// There is nothing to do, because [`detached`] starts the process without a console.
pub fn leave_terminal() {}

pub fn network_identity() -> u64 {
    0
}

/// Windows has no limit on open files.
pub fn raise_descriptor_limit() -> usize {
    usize::MAX
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    const WSAEMFILE: i32 = 10_024;
    const WSAENOBUFS: i32 = 10_055;
    matches!(error.raw_os_error(), Some(WSAEMFILE | WSAENOBUFS))
}

/// The events that ask kindlb to stop.
pub struct StopSignals(CtrlC, CtrlBreak, CtrlClose, CtrlShutdown, SessionEnd);

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?, SessionEnd::listen()?))
    }

    pub async fn wait(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
            _ = self.2.recv() => {}
            _ = self.3.recv() => {}
            () = self.4.wait() => {}
        }
    }
}

/// Windows tells a pipe's writer only when it next writes.
pub fn has_lost_reader(_: &impl AsRawHandle) -> bool {
    false
}
