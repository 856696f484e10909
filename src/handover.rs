//! Lets a relay give a client's connection to the proxy in the same process.
//!
//! Copying it to the proxy's socket would cost time, and hide the client's address from the source ranges.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpStream};

use tokio::sync::mpsc;

use crate::task::Shared;

/// Each has a descriptor that no budget counts, so any more wait in their listener's backlog.
const MOST_WAITING: usize = 64;

pub struct Handed {
    pub stream: TcpStream,
    /// The host port that has accepted it, if one has.
    pub host_port: Option<u16>,
}

#[derive(Clone, Default)]
pub struct Handover {
    /// The key is the address of the socket in whose place a connection is taken.
    takers: Shared<HashMap<SocketAddr, mpsc::Sender<Handed>>>,
    host_port: Option<u16>,
}

impl Handover {
    /// Returns the same for the relay of a host port.
    pub fn for_host_port(&self, port: u16) -> Self {
        Self { takers: self.takers.clone(), host_port: Some(port) }
    }

    /// Takes the connections that are meant for `socket`, until the receiver is dropped.
    pub fn receive_for(&self, socket: SocketAddr) -> mpsc::Receiver<Handed> {
        let (sender, receiver) = mpsc::channel(MOST_WAITING);
        let mut takers = self.takers.lock();
        takers.retain(|_, taker| !taker.is_closed());
        takers.insert(socket, sender);
        receiver
    }

    /// Returns the connection if the proxy has no such socket.
    pub async fn give(
        &self,
        socket: SocketAddr,
        client: tokio::net::TcpStream,
    ) -> Result<(), tokio::net::TcpStream> {
        let taker = self.takers.lock().get(&socket).filter(|taker| !taker.is_closed()).cloned();
        let Some(taker) = taker else { return Err(client) };
        if let Ok(stream) = client.into_std() {
            taker.send(Handed { stream, host_port: self.host_port }).await.ok();
        }
        Ok(())
    }
}
