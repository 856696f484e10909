//! A TCP listener of this process, to which a forwarder sends a frontend's connections.

use std::io;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::Receiver;

use crate::handover::{Handed, Handover};
use crate::model::Family;
use crate::os;

pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    neighbours: Neighbours,
    /// The connections that a relay or a namespace has already accepted and admitted.
    handed: Receiver<Handed>,
}

pub struct Accepted {
    pub stream: TcpStream,
    pub from: SocketAddr,
    /// The host port that accepted the connection, if any.
    pub host_port: Option<u16>,
}

/// This machine, and the network on which it has some address.
#[derive(Clone, Copy)]
struct Neighbours(IpNet);

impl Neighbours {
    fn of(address: IpAddr) -> io::Result<Self> {
        // No network lies behind loopback, so the interfaces need not be listed.
        let all = if address.is_loopback() { Vec::new() } else { os::local_addresses()? };
        let own = all.into_iter().find(|own| own.address == address);
        Ok(Self(own.map_or(address.into(), |own| own.network)))
    }

    /// The engine's firewall isolates Services from other networks in the `forward` chain. Packets to
    /// this process are delivered locally and bypass that chain, so it checks for itself.
    fn include(self, client: IpAddr) -> bool {
        self.0.contains(&client) || client.is_loopback() || os::is_own_address(client)
    }
}

impl Listener {
    /// With the port 0, the system picks one.
    pub fn open(address: SocketAddr, handover: &Handover) -> io::Result<Self> {
        let socket = os::tcp_socket(Family::of(address.ip()))?;
        // A restart must get its fixed port back. On Windows the option would let others take it over.
        socket.set_reuseaddr(address.port() != 0 && cfg!(unix))?;
        socket.bind(address)?;
        let socket = socket.listen(4096)?;
        let (address, neighbours) = (socket.local_addr()?, Neighbours::of(address.ip())?);
        Ok(Self { address, socket, neighbours, handed: handover.receive_for(address) })
    }

    pub async fn accept(&mut self, log_prefix: &str) -> Accepted {
        loop {
            tokio::select! {
                (stream, from) = os::accept(&self.socket, log_prefix) => {
                    if self.neighbours.include(from.ip()) {
                        return Accepted { stream, from, host_port: None };
                    }
                    tracing::debug!("{log_prefix}{from} is kept out: it is on neither this machine nor the kind network");
                    stream.set_zero_linger().ok();
                }
                Some(handed) = self.handed.recv() => {
                    if let (host_port, Ok((stream, from))) = (handed.host_port, handed.adopt()) {
                        return Accepted { stream, from, host_port };
                    }
                }
            }
        }
    }
}
