//! A Unix socket in the state folder, open to its owner, root and the user behind sudo.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use nix::unistd::Uid;
use tokio::net::{UnixListener, UnixStream};

use crate::os;

pub type Address = PathBuf;
pub type Accepted = UnixStream;
pub type Connected = UnixStream;

pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    pub fn bind() -> Result<Self> {
        let folder = os::state_folder()?;
        for path in sockets_in(folder.clone()) {
            let is_dead = std::os::unix::net::UnixStream::connect(&path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
            is_dead.then(|| fs::remove_file(path));
        }
        let path = folder.join(format!("{}.sock", std::process::id()));
        let listener = Self { socket: UnixListener::bind(&path)?, path };
        fs::set_permissions(&listener.path, Permissions::from_mode(0o600))?;
        std::os::unix::fs::lchown(&listener.path, os::sudo_user().map(Uid::as_raw), None)?;
        Ok(listener)
    }

    pub async fn accept(&mut self) -> io::Result<UnixStream> {
        let (stream, _) = self.socket.accept().await?;
        // Under a loose umask anyone could have connected before the permissions were set.
        let peer = Uid::from_raw(stream.peer_cred()?.uid());
        let is_trusted =
            peer.is_root() || peer == Uid::effective() || Some(peer) == os::sudo_user();
        if is_trusted { Ok(stream) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

pub fn addresses() -> Vec<PathBuf> {
    os::state_folders().into_iter().flat_map(sockets_in).collect()
}

pub async fn connect(address: &Address) -> io::Result<UnixStream> {
    UnixStream::connect(address).await
}

pub fn server_pid(stream: &Connected) -> Option<u32> {
    u32::try_from(stream.peer_cred().ok()?.pid()?).ok().filter(|pid| *pid != 0)
}

fn sockets_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "sock"))
}
