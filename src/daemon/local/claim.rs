//! There is one table and one loopback, whatever engines there are, so one process owns them.

use std::fs::{File, TryLockError};

use anyhow::Result;

use crate::error::failure;
use crate::os;

/// The claim is released on drop, or when the process exits.
pub struct Claim {
    _file: Option<File>,
    #[cfg(target_os = "linux")]
    _socket: Option<std::os::unix::net::UnixDatagram>,
}

impl Claim {
    /// A process that may change neither claims nothing, and so keeps nobody out.
    pub fn take() -> Result<Self> {
        Ok(Self {
            _file: lock_file()?,
            #[cfg(target_os = "linux")]
            _socket: bind_name()?,
        })
    }
}

pub fn taken() -> anyhow::Error {
    failure(
        "another kindlb is using this machine's nftables table and loopback aliases",
        "end it with `kindlb stop`, or Ctrl-C where it runs",
    )
}

/// Every release takes this lock if it is elevated, and can write to its state folder.
fn lock_file() -> Result<Option<File>> {
    if !os::is_elevated() {
        return Ok(None);
    }
    let name = format!("network-{}.lock", os::network_identity());
    let file =
        os::state_folder().ok().and_then(|folder| os::private_file().open(folder.join(name)).ok());
    match file.as_ref().map(File::try_lock) {
        Some(Err(TryLockError::WouldBlock)) => Err(taken()),
        _ => Ok(file),
    }
}

/// An abstract socket's name belongs to the network namespace, as the table does. So it also holds
/// among users who only have `CAP_NET_ADMIN`, and among containers that share no files.
#[cfg(target_os = "linux")]
fn bind_name() -> Result<Option<std::os::unix::net::UnixDatagram>> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    if !crate::access::alias::is_permitted() {
        return Ok(None);
    }
    match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name("kindlb-machine")?) {
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => Err(taken()),
        bound => Ok(bound.ok()),
    }
}
