//! Userspace relays from a local socket to a portmap or a balancer's address.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::OwnedSemaphorePermit;

use super::budget::{Account, Budget, Limit};
use super::{tcp, udp};
use crate::handover::Handover;
use crate::model::{Family, Protocol, RelayConfig, System};
use crate::os;
use crate::task::{Shared, Task, spawn};

/// Listens until dropped. Open TCP streams then run to completion.
pub struct Relay {
    address: SocketAddr,
    config: Shared<Arc<RelayConfig>>,
    account: Account,
    _task: Task,
    _permit: OwnedSemaphorePermit,
}

impl Relay {
    pub fn open(
        address: SocketAddr,
        protocol: Protocol,
        config: RelayConfig,
        budget: &Budget,
        handover: &Handover,
    ) -> io::Result<Self> {
        let _permit = budget
            .take(1)
            .ok_or_else(|| io::Error::new(io::ErrorKind::QuotaExceeded, "out of descriptors"))?;
        let is_tcp = protocol == Protocol::Tcp;
        let socket_type = if is_tcp { Type::STREAM } else { Type::DGRAM };
        let bind = |address: SocketAddr| {
            let socket = Socket::new(Domain::for_address(address), socket_type, None)?;
            socket.set_reuse_address(System::THIS.reuses_address(protocol))?;
            #[cfg(target_os = "macos")]
            if !address.ip().is_loopback() && !address.ip().is_unspecified() {
                leave_wildcard_to_users(&socket)?;
            }
            socket.set_nonblocking(true)?;
            socket.bind(&address.into()).map(|()| socket)
        };
        if !os::CAN_SHARE_KERNEL && address.ip().is_loopback() {
            // macOS and Windows would let us take localhost from a program that listens on the wildcard
            // address.
            bind(SocketAddr::new(Family::of(address.ip()).unspecified(), address.port()))?;
        }
        let socket = bind(address)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        let (config, account) = (Shared::new(Arc::new(config)), budget.account());
        let _task = if is_tcp {
            socket.listen(4096)?;
            let listener = TcpListener::from_std(socket.into())?;
            spawn(tcp::serve(listener, address, config.clone(), account.clone(), handover.clone()))
        } else {
            spawn(udp::serve(udp::prepare(socket)?, address.ip(), config.clone(), account.clone()))
        };
        Ok(Self { address, config, account, _task, _permit })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Tells whether it has a connection, or a UDP session.
    pub fn is_busy(&self) -> bool {
        // This value has the configuration, and so has its task.
        self.config.holders() > 2
    }

    /// Returns the limit that this relay has hit in the last minute.
    pub fn limit_reached(&self) -> Option<Limit> {
        self.account.limit_reached()
    }

    /// The change applies to new TCP connections, and to the next datagram of each UDP client.
    pub fn reconfigure(&self, config: RelayConfig) {
        let mut current = self.config.lock();
        if **current != config {
            *current = Arc::new(config);
        }
    }
}

/// While root has a port on one address, XNU lets no other user bind it on all addresses, as the
/// user's own dev server would. It makes an exception for a socket with both these options.
#[cfg(target_os = "macos")]
#[expect(unsafe_code, reason = "wraps an OS call")]
fn leave_wildcard_to_users(socket: &Socket) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use nix::libc::{SOL_SOCKET, c_int, setsockopt};

    const SO_REUSESHAREUID: c_int = 0x1025;
    socket.set_reuse_port(true)?;
    let (on, size): (c_int, _) = (1, size_of::<c_int>() as u32);
    // SAFETY: the value is an int that outlives the call, and the socket is open.
    let outcome = unsafe {
        setsockopt(socket.as_raw_fd(), SOL_SOCKET, SO_REUSESHAREUID, (&raw const on).cast(), size)
    };
    Ok(nix::errno::Errno::result(outcome).map(drop)?)
}
