//! Makes sockets in a node's network namespace, so that a probe takes the path of a pod's connection.

use std::io;
use std::net::IpAddr;

use socket2::Socket;
use tokio::net::TcpSocket;
use tokio::sync::Mutex;

use crate::engine::Engine;
use crate::model::{Container, Family};
use crate::os;

pub struct NodeNamespace {
    engine: Engine,
    container: String,
    addresses: Vec<IpAddr>,
    /// `None` until the engine has been asked.
    process: Mutex<Option<Process>>,
}

/// The container's first process.
struct Process {
    id: i64,
    has_worked: bool,
}

impl PartialEq for NodeNamespace {
    fn eq(&self, other: &Self) -> bool {
        self.container == other.container
    }
}

impl NodeNamespace {
    pub fn new(engine: &Engine, node: &Container) -> Self {
        let (container, addresses) = (node.id.clone(), node.addresses.clone());
        Self { engine: engine.clone(), container, addresses, process: Mutex::default() }
    }

    /// Returns `None` where kindlb cannot enter the node. That takes
    /// `CAP_SYS_ADMIN`, and the engine's own PID namespace.
    pub async fn socket(&self, family: Family) -> Option<TcpSocket> {
        let (address, mut known) = (family.pick(&self.addresses)?, self.process.lock().await);
        let process = match &mut *known {
            Some(process) => process,
            None => {
                let id = self.engine.first_process(&self.container).await.ok()?;
                known.insert(Process { id, has_worked: false })
            }
        };
        let socket = socket_of(process.id, address);
        // The node has been restarted.
        let is_stale = socket.is_err() && process.has_worked;
        process.has_worked = socket.is_ok();
        if is_stale {
            *known = None;
        }
        socket.ok()
    }
}

fn socket_of(process: i64, address: IpAddr) -> io::Result<TcpSocket> {
    let new = || {
        let domain = socket2::Domain::for_address((address, 0).into());
        Socket::new(domain, socket2::Type::STREAM, None)
    };
    let socket = os::in_network_of(process, || {
        // The ID may be another process's by now, or in another PID namespace. Only the node has this address.
        new()?.bind(&std::net::SocketAddr::new(address, 0).into())?;
        new()
    })?;
    socket.set_nonblocking(true)?;
    Ok(TcpSocket::from_std_stream(socket.into()))
}
