//! Lets a relay give a client's connection to the proxy in the same process.
//!
//! Copying it to the proxy's socket would cost time, and hide the client's address from the source ranges.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpStream};

use tokio::sync::mpsc;

use crate::task::Shared;

/// The key is the address of the socket in whose place a connection is taken.
#[derive(Clone, Default)]
pub struct Handover(Shared<HashMap<SocketAddr, mpsc::UnboundedSender<TcpStream>>>);

impl Handover {
    /// Takes the connections that are meant for `socket`, until the receiver is dropped.
    pub fn receive_for(&self, socket: SocketAddr) -> mpsc::UnboundedReceiver<TcpStream> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut takers = self.0.lock();
        takers.retain(|_, taker| !taker.is_closed());
        takers.insert(socket, sender);
        receiver
    }

    pub fn taker_for(&self, socket: SocketAddr) -> Option<mpsc::UnboundedSender<TcpStream>> {
        self.0.lock().get(&socket).filter(|taker| !taker.is_closed()).cloned()
    }
}
