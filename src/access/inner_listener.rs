//! A listener in another network namespace, whose connections go to the proxy in this process.

use std::fs::File;
use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpSocket;

use crate::handover::Handover;
use crate::os;
use crate::task::{Task, spawn};

/// Returns a socket in the namespace, restricted to the family of `address`.
pub fn socket_like(namespace: &File, address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = os::in_network_namespace(namespace, || {
        Socket::new(Domain::for_address(address), Type::STREAM, None)
    })?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    Ok(TcpSocket::from_std_stream(socket.into()))
}

/// Listens on `address` until the task is dropped. `proxy` is the proxy's own socket.
pub fn start(
    namespace: &File,
    address: SocketAddr,
    proxy: SocketAddr,
    handover: &Handover,
) -> io::Result<Task> {
    let socket = socket_like(namespace, address)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let (listener, handover) = (socket.listen(4096)?, handover.clone());
    Ok(spawn(async move {
        loop {
            let (client, _) = os::accept(&listener, "").await;
            handover.give(proxy, client).await.ok();
        }
    }))
}
