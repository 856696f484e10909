//! Lets a relay give a client's connection to the proxy in the same process.
//!
//! Relaying to the proxy's socket would be slower, and hide the client's address from source ranges.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpStream};

use tokio::sync::mpsc;

use crate::task::Shared;

/// A queued connection holds a descriptor outside any budget. Further ones wait in the listen backlog.
const MAX_QUEUED: usize = 64;

pub struct Handed {
    pub stream: TcpStream,
    /// The host port that accepted the connection, if any.
    pub host_port: Option<u16>,
}

impl Handed {
    /// Moves the connection to the current runtime. This fails if the client has disconnected already.
    pub fn adopt(self) -> io::Result<(tokio::net::TcpStream, SocketAddr)> {
        let from = self.stream.peer_addr()?;
        Ok((tokio::net::TcpStream::from_std(self.stream)?, from))
    }
}

#[derive(Clone, Default)]
pub struct Handover {
    /// The queue for each of the proxy's sockets.
    queues: Shared<HashMap<SocketAddr, mpsc::Sender<Handed>>>,
    host_port: Option<u16>,
}

impl Handover {
    /// Returns a handle that tags each connection with this host port.
    pub fn for_host_port(&self, port: u16) -> Self {
        Self { queues: self.queues.clone(), host_port: Some(port) }
    }

    /// Takes the connections that are meant for `socket`, until the receiver is dropped.
    pub fn receive_for(&self, socket: SocketAddr) -> mpsc::Receiver<Handed> {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        let mut queues = self.queues.lock();
        queues.retain(|_, queue| !queue.is_closed());
        queues.insert(socket, sender);
        receiver
    }

    /// Queues `client` for the proxy, or gives it back if the proxy does not listen on `socket`.
    pub async fn give(
        &self,
        socket: SocketAddr,
        client: tokio::net::TcpStream,
    ) -> Result<(), tokio::net::TcpStream> {
        let queue = self.queues.lock().get(&socket).filter(|queue| !queue.is_closed()).cloned();
        let Some(queue) = queue else { return Err(client) };
        if let Ok(stream) = client.into_std() {
            queue.send(Handed { stream, host_port: self.host_port }).await.ok();
        }
        Ok(())
    }
}
