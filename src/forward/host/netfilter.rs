//! A blocking netfilter netlink socket.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlasIterator,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_NETFILTER;
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::SockRef;

/// The `nfgenmsg` that starts every payload.
const FAMILY_HEADER: usize = 4;
const NETLINK_HEADER: usize = 16;
/// The kernel fills at most 32 KiB at a time.
pub const DATAGRAM: usize = 64 * 1024;

pub type Message<'a> = NetlinkBuffer<&'a [u8]>;

pub struct Netfilter {
    socket: Socket,
    pub port: u32,
    buffer: Vec<u8>,
}

/// The kernel's error for the message with this sequence number.
pub struct KernelError {
    pub sequence: u32,
    pub error: io::Error,
}

impl Netfilter {
    pub fn open() -> Result<Self> {
        let mut socket =
            Socket::new(NETLINK_NETFILTER).context("cannot open a netfilter socket")?;
        let port = socket.bind_auto()?.port_number();
        socket.set_cap_ack(true)?;
        SockRef::from(&socket).set_read_timeout(Some(Duration::from_secs(5)))?;
        Ok(Self { socket, port, buffer: Vec::with_capacity(DATAGRAM) })
    }

    /// Sends messages that ask for no acknowledgement, and returns the first error.
    ///
    /// The kernel processes the messages inside `send`, so any error is queued when that returns. One
    /// `send` carries them all, because the kernel aborts a batch that is split across two.
    pub fn send(&mut self, messages: &[u8]) -> io::Result<Option<KernelError>> {
        if SockRef::from(&self.socket).send_buffer_size()? < messages.len() * 2
            && setsockopt(&self.socket, sockopt::SndBufForce, &messages.len()).is_err()
        {
            // Forcing is refused in a user namespace, where net.core.wmem_max is the limit.
            SockRef::from(&self.socket).set_send_buffer_size(messages.len())?;
        }
        self.socket.send(messages, 0)?;
        let mut first = None;
        loop {
            match self.receive(libc::MSG_DONTWAIT) {
                Ok(()) => first = first.or_else(|| split(&self.buffer).find_map(error_in)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(first),
                // The errors overflowed the queue, but the first one is still in it.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Sends a request for a dump or an acknowledgement, and keeps what `read` makes of each answer.
    pub fn query<T>(
        &mut self,
        request: &[u8],
        read: impl Fn(&Message) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.socket.send(request, 0)?;
        let mut found = Vec::new();
        loop {
            self.receive(0)?;
            for message in split(&self.buffer) {
                match (message.message_type(), error_in(message.clone())) {
                    (_, Some(rejected)) if rejected.error.kind() != io::ErrorKind::NotFound => {
                        return Err(rejected.error.into());
                    }
                    (NLMSG_DONE | NLMSG_ERROR, _) => return Ok(found),
                    _ => found.extend(read(&message)),
                }
            }
        }
    }

    fn receive(&mut self, flags: i32) -> io::Result<()> {
        loop {
            self.buffer.clear();
            match self.socket.recv(&mut self.buffer, flags) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}

pub fn request(message_type: i32, flags: u16, family: u8, attributes: &[u8]) -> Vec<u8> {
    let mut request = [&[0; NETLINK_HEADER][..], &[family, 0, 0, 0], attributes].concat();
    let length = request.len() as u32;
    let mut header = NetlinkBuffer::new(&mut request);
    header.set_length(length);
    header.set_message_type(message_type as u16);
    header.set_flags(NLM_F_REQUEST | flags);
    request
}

/// Yields the messages in one datagram.
pub fn split(mut datagram: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let length = NetlinkBuffer::new_checked(datagram).ok()?.length() as usize;
        let message = NetlinkBuffer::new(&datagram[..length]);
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

fn error_in(message: Message) -> Option<KernelError> {
    let code = i32::from_ne_bytes(*message.payload().first_chunk()?);
    (matches!(message.message_type(), NLMSG_ERROR | NLMSG_DONE) && code < 0).then(|| KernelError {
        sequence: message.sequence_number(),
        error: io::Error::from_raw_os_error(-code),
    })
}

/// Returns the value of one of a message's attributes.
pub fn attribute<'a>(message: &Message<'a>, kind: u16) -> Option<&'a [u8]> {
    nested(message.payload().get(FAMILY_HEADER..)?, kind)
}

pub fn nested(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found =
        NlasIterator::new(attributes).map_while(Result::ok).find(|nla| nla.kind() == kind)?;
    let length = usize::from(found.length());
    found.into_inner().get(4..length)
}

pub fn encode_attribute(kind: u16, value: Vec<u8>) -> Vec<u8> {
    let attribute = DefaultNla::new(kind, value);
    let mut bytes = vec![0; attribute.buffer_len()];
    attribute.emit(&mut bytes);
    bytes
}
