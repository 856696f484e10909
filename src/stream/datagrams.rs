//! Receives the datagrams that are waiting, and sends like ones through the kernel as one packet.
//!
//! Most of a relay's time goes into sending, where the kernel takes each packet through its whole
//! stack. With Linux's segmentation offload it does that once for each run of datagrams.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;

use tokio::net::UdpSocket;

const MAX_DATAGRAM: usize = 65_535;
/// Linux takes no more segments at once, nor more bytes than one datagram could have.
const MOST_DATAGRAMS: usize = 64;
const MOST_BYTES: usize = 60_000;

/// Some datagrams in the order of their arrival, each with its sender.
pub struct Datagrams {
    bytes: Vec<u8>,
    received: Vec<(SocketAddr, Range<usize>)>,
}

/// Datagrams of one size from one sender, end to end.
pub struct Run<'a> {
    pub sender: SocketAddr,
    bytes: &'a [u8],
    count: usize,
}

impl Datagrams {
    pub fn new() -> Self {
        Self { bytes: Vec::with_capacity(MOST_BYTES + MAX_DATAGRAM), received: Vec::new() }
    }

    /// Replaces the contents with what is waiting, and never waits for more. What has come before an
    /// error is kept.
    pub fn receive(&mut self, socket: &UdpSocket) -> io::Result<()> {
        self.bytes.clear();
        self.received.clear();
        while self.received.len() < MOST_DATAGRAMS && self.bytes.len() < MOST_BYTES {
            let start = self.bytes.len();
            let (_, sender) = socket.try_recv_buf_from(&mut self.bytes)?;
            self.received.push((sender, start..self.bytes.len()));
        }
        Ok(())
    }

    pub fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        let alike =
            self.received.chunk_by(|one, next| (one.0, one.1.len()) == (next.0, next.1.len()));
        alike.map(|run| {
            let (sender, first) = &run[0];
            Run {
                sender: *sender,
                bytes: &self.bytes[first.start..][..first.len() * run.len()],
                count: run.len(),
            }
        })
    }
}

impl Run<'_> {
    /// `to` is `None` for a connected socket. A datagram that cannot be sent is lost, as on any network.
    pub async fn send(&self, socket: &UdpSocket, to: Option<SocketAddr>) {
        let size = self.bytes.len() / self.count;
        if self.count > 1 && size > 0 && send_as_one(socket, self.bytes, size, to).is_ok() {
            return;
        }
        for index in 0..self.count {
            let datagram = &self.bytes[index * size..][..size];
            match to {
                Some(to) => socket.send_to(datagram, to).await.ok(),
                None => socket.send(datagram).await.ok(),
            };
        }
    }
}

/// Sends nothing if it fails, as for datagrams beyond the route's MTU.
#[cfg(target_os = "linux")]
fn send_as_one(
    socket: &UdpSocket,
    bytes: &[u8],
    size: usize,
    to: Option<SocketAddr>,
) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};

    let (size, to) = (size as u16, to.map(SockaddrStorage::from));
    let segments = [ControlMessage::UdpGsoSegments(&size)];
    sendmsg(
        socket.as_raw_fd(),
        &[io::IoSlice::new(bytes)],
        &segments,
        MsgFlags::empty(),
        to.as_ref(),
    )?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn send_as_one(_: &UdpSocket, _: &[u8], _: usize, _: Option<SocketAddr>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
