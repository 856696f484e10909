//! Linux and macOS.

use std::fs::{self, DirBuilder};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{self, Uid};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::User;
use crate::error::failure;

pub const DOCKER_ADDRESSES: &[&str] = &["unix:///var/run/docker.sock"];
pub const PODMAN_ADDRESSES: &[&str] = &["unix:///run/podman/podman.sock"];
pub const PRIVILEGE: &str = "root";
pub const ELEVATE: &str = "run it with sudo";
const ROOT_STATE_FOLDER: &str = "/var/run/kindlb";

pub fn is_elevated() -> bool {
    Uid::effective().is_root()
}

/// Returns the user who ran `sudo kindlb`.
pub fn sudo_user() -> Option<Uid> {
    env::var("SUDO_UID").ok().filter(|_| is_elevated())?.parse().ok().map(Uid::from_raw)
}

pub fn invoking_user() -> User {
    let uid = sudo_user().unwrap_or_else(Uid::effective);
    let listed = || unistd::User::from_uid(uid).ok().flatten().map(|user| user.dir);
    let home = sudo_user().and_then(|_| listed()).or_else(env::home_dir).unwrap_or_default();
    User { home, runtime_folder: Some(format!("/run/user/{uid}").into()) }
}

pub(super) fn user_and_host() -> (String, String) {
    let uid = Uid::effective();
    let user =
        unistd::User::from_uid(uid).ok().flatten().map_or(format!("user {uid}"), |user| user.name);
    (user, unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned())
}

/// Returns where a kindlb that the invoking user starts without sudo keeps its socket and log.
fn user_state_folder() -> PathBuf {
    let user = invoking_user();
    user.runtime_folder
        .filter(|folder| folder.is_dir())
        .unwrap_or(user.home.join(".cache"))
        .join("kindlb")
}

/// Returns the state folders of the kindlbs that this user may talk to.
pub fn state_folders() -> Vec<PathBuf> {
    vec![ROOT_STATE_FOLDER.into(), user_state_folder()]
}

/// Returns a folder that only this process's user can write to, created if need be.
pub fn state_folder() -> Result<PathBuf> {
    // Root's folder is readable, so that the invoking user can reach the socket in it.
    let (folder, mode) = if is_elevated() {
        (ROOT_STATE_FOLDER.into(), 0o755)
    } else {
        (user_state_folder(), 0o700)
    };
    let made = DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(&folder)
        .and_then(|()| fs::symlink_metadata(&folder));
    let found = made.map_err(|error| {
        failure(
            format!("cannot create {}: {error}", folder.display()),
            "set HOME to a folder that this user can write to",
        )
    })?;
    let is_safe =
        found.is_dir() && found.uid() == Uid::effective().as_raw() && found.mode() & 0o022 == 0;
    ensure!(is_safe, "other users can write to {}; remove it", folder.display());
    Ok(folder)
}

/// Returns where root keeps what outlasts a reboot.
pub fn system_data_folder() -> Result<PathBuf> {
    let is_mac = cfg!(target_os = "macos");
    Ok(if is_mac { "/Library/Application Support/kindlb" } else { "/var/lib/kindlb" }.into())
}

/// Returns the same for the invoking user. sudo drops XDG_DATA_HOME, so that is not read.
pub fn user_data_folder() -> Result<PathBuf> {
    let home = invoking_user().home;
    ensure!(home.is_absolute(), "this user has no home folder");
    Ok(home.join(".local/share/kindlb"))
}

/// Returns this process's own one of those, created if need be.
pub fn data_folder() -> Result<PathBuf> {
    let folder = if is_elevated() { system_data_folder()? } else { user_data_folder()? };
    if !folder.is_dir() {
        // Whatever the umask, users must be able to read the certificate of root's authority.
        let mode = fs::Permissions::from_mode(if is_elevated() { 0o755 } else { 0o700 });
        let made = fs::create_dir_all(&folder).and_then(|()| fs::set_permissions(&folder, mode));
        made.with_context(|| format!("cannot create {}", folder.display()))?;
    }
    Ok(folder)
}

/// Returns a command that runs as the user behind sudo, if there is one.
pub fn command_of_invoking_user(program: &str) -> Command {
    let mut command = Command::new(program);
    if let Some(uid) = sudo_user() {
        let listed = unistd::User::from_uid(uid).ok().flatten();
        command.uid(uid.as_raw()).gid(listed.map_or(uid.as_raw(), |user| user.gid.as_raw()));
    }
    command
}

pub fn hosts_file() -> PathBuf {
    "/etc/hosts".into()
}

/// Returns the options for a file that only its owner can open.
pub fn private_file() -> fs::OpenOptions {
    use std::os::unix::fs::OpenOptionsExt;
    let mut options = fs::OpenOptions::new();
    options.create(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

/// Lets the user behind sudo read a file that root has just made.
pub fn give_to_invoking_user(file: &fs::File) -> io::Result<()> {
    // A file that was there before is left alone, because it may be a hard link to anything.
    let is_new = file.metadata().is_ok_and(|found| found.len() == 0 && found.nlink() == 1);
    std::os::unix::fs::fchown(file, sudo_user().filter(|_| is_new).map(Uid::as_raw), None)
}

pub fn belongs_to_invoking_user(file: &fs::Metadata) -> bool {
    file.uid() == sudo_user().unwrap_or_else(Uid::effective).as_raw()
}

pub fn only_root_can_write(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.uid() == 0 && found.mode() & 0o022 == 0)
}

pub fn set_mode(file: &fs::File, mode: u32) -> io::Result<()> {
    file.set_permissions(fs::Permissions::from_mode(mode))
}

/// The started process detaches itself, with [`leave_terminal`].
pub fn detached(command: &mut Command) -> &mut Command {
    command
}

pub fn leave_terminal() {
    unistd::setsid().ok();
}

/// Identifies this process's network namespace, or is 0 on macOS.
pub fn network_identity() -> u64 {
    fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino())
}

/// Raises the limit on open files as far as is allowed and useful, and returns it.
pub fn raise_descriptor_limit() -> usize {
    // macOS reports no hard limit, and the crate keeps to its `kern.maxfilesperproc`.
    let limit = rlimit::increase_nofile_limit(1 << 17).unwrap_or(256);
    usize::try_from(limit).unwrap_or(usize::MAX)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// The signals that ask kindlb to stop.
pub struct StopSignals {
    signals: [Signal; 3],
    has_terminal: bool,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        let signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        Ok(Self { signals, has_terminal: io::IsTerminal::is_terminal(&io::stderr()) })
    }

    pub async fn wait(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.signals;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            // A closed terminal stops kindlb cleanly; under `nohup` or `start` there is none.
            _ = hangup.recv(), if self.has_terminal => {}
        }
    }
}

/// Tells, without writing, whether a pipe's reader has exited. Linux says ERR, and macOS HUP.
pub fn has_lost_reader(output: &impl AsFd) -> bool {
    let mut polled = [PollFd::new(output.as_fd(), PollFlags::POLLOUT)];
    let is_closed = |events: PollFlags| events.intersects(PollFlags::POLLERR | PollFlags::POLLHUP);
    poll(&mut polled, PollTimeout::ZERO).is_ok() && polled[0].revents().is_some_and(is_closed)
}
