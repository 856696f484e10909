//! Wraps a client's stream for hyper, adding what nginx and HAProxy do for HTTP/1 and hyper does not.
//! HTTP/2 and upgraded connections pass untouched.

mod chunks;
mod disconnect;
mod framing;
#[cfg(test)]
mod tests;

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use self::disconnect::DisconnectWatch;
use self::framing::Framing;
use super::client::Client;
use super::trace;
use crate::http::Refusal;

/// Closing a socket with unread data sends a reset, and the client loses an early response. So the rest of
/// the request is drained, with nginx's lingering times.
const LINGER: Duration = Duration::from_secs(30);
const IDLE_LINGER: Duration = Duration::from_secs(5);
const READ_AHEAD: usize = 4096;

/// Returns a refusal as the last response of a connection.
pub fn last_response(refusal: &Refusal) -> Vec<u8> {
    let body = format!("kindlb: {}\n", refusal.cause);
    let headers = "connection: close\r\ncontent-type: text/plain\r\nserver: kindlb";
    let (status, length) = (refusal.status, body.len());
    format!("HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {length}\r\n\r\n{body}").into_bytes()
}

pub struct ClientStream<T> {
    stream: T,
    framing: Framing,
    has_ended: bool,
    disconnect: Option<DisconnectWatch>,
    closing: Option<Box<Closing>>,
    /// Only tests have none.
    client: Option<Arc<Client>>,
}

struct Closing {
    unsent: Vec<u8>,
    is_shut: bool,
    idle: Pin<Box<Sleep>>,
    deadline: Instant,
}

impl<T: AsyncRead + AsyncWrite + Unpin> ClientStream<T> {
    pub fn new(stream: T, client: Option<Arc<Client>>) -> Self {
        let framing = Framing::default();
        Self { stream, framing, has_ended: false, disconnect: None, closing: None, client }
    }

    /// Reads into the framing's own buffer.
    fn poll_read_ahead(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut storage = [MaybeUninit::uninit(); READ_AHEAD];
        let mut buffer = ReadBuf::uninit(&mut storage);
        match ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer)) {
            // rustls reports a FIN without a `close_notify` this way.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            other => other?,
        }
        self.has_ended = buffer.filled().is_empty();
        self.framing.buffer(buffer.filled());
        Poll::Ready(Ok(()))
    }

    /// hyper does not read while it waits for a response, so it would miss a disconnect.
    fn watch_client(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let awaits = |client: &Client| client.awaits_response.load(Ordering::Relaxed);
        let awaits_response = self.client.as_deref().is_some_and(awaits);
        let is_idle =
            self.framing.is_between_requests() || (self.framing.may_switch() && awaits_response);
        if !is_idle || self.closing.is_some() || self.framing.ready.len() >= READ_AHEAD {
            return Ok(());
        }
        if !self.has_ended && self.poll_read_ahead(context)?.is_ready() {
            // hyper may be waiting for what has just been read.
            context.waker().wake_by_ref();
        }
        if !self.has_ended {
            return Ok(());
        }
        let disconnect = self.disconnect.get_or_insert_with(DisconnectWatch::new);
        disconnect.check(&mut self.stream, awaits_response, context)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for ClientStream<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buffer.filled().len());
        while buffer.filled().len() == before && buffer.remaining() > 0 {
            let ready = &mut this.framing.ready;
            if let (queued @ [_, ..], _) = ready.as_slices() {
                let length = queued.len().min(buffer.remaining());
                buffer.put_slice(&queued[..length]);
                ready.drain(..length);
                // Free the buffer, so that an idle connection costs no memory.
                ready.shrink_to(if ready.is_empty() { 0 } else { usize::MAX });
            } else if this.has_ended || this.framing.has_stopped() {
                break;
            } else if buffer.remaining() < READ_AHEAD {
                // hyper's first read has room only for the preface of HTTP/2.
                ready!(this.poll_read_ahead(context))?;
            } else {
                ready!(Pin::new(&mut this.stream).poll_read(context, buffer))?;
                this.has_ended = buffer.filled().len() == before;
                let passed = this.framing.filter(&buffer.filled()[before..]);
                buffer.set_filled(before + passed);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for ClientStream<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = || pieces.iter().map(|piece| piece.len()).sum();
        match self.disconnect.as_mut().map(|disconnect| disconnect.skip_sent(length())) {
            Some(skipped @ 1..) => Poll::Ready(Ok(skipped)),
            _ => Pin::new(&mut self.stream).poll_write_vectored(context, pieces),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper flushes whenever it has been woken and has nothing left to write.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        Poll::Ready(self.watch_client(context))
    }

    /// A refused head is answered here, after hyper has answered the requests before it.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, framing, closing, client, .. } = self.get_mut();
        let mut stream = Pin::new(stream);
        if !framing.is_in_request() {
            return stream.poll_shutdown(context);
        }
        let closing = closing.get_or_insert_with(|| {
            let refusal = framing.take_refusal();
            // The head never becomes a request, so `top` and `tap` learn of it here.
            if let (Some(refusal), Some(client)) = (&refusal, client) {
                let (owner, address) = (&client.port.owner, client.connection.address);
                trace::unread_request(&client.core.watchers, owner, address, refusal);
            }
            Box::new(Closing {
                unsent: refusal.as_ref().map(last_response).unwrap_or_default(),
                is_shut: false,
                idle: Box::pin(sleep(IDLE_LINGER)),
                deadline: Instant::now() + LINGER,
            })
        });
        while closing.idle.as_mut().poll(context).is_pending() {
            if !closing.unsent.is_empty() {
                let written = ready!(stream.as_mut().poll_write(context, &closing.unsent))?;
                closing.unsent.drain(..written);
            } else if !closing.is_shut {
                ready!(stream.as_mut().poll_shutdown(context))?;
                closing.is_shut = true;
            } else {
                let mut storage = [MaybeUninit::uninit(); 4 * READ_AHEAD];
                let mut dropped = ReadBuf::uninit(&mut storage);
                let read = ready!(stream.as_mut().poll_read(context, &mut dropped));
                if read.is_err() || dropped.filled().is_empty() {
                    break;
                }
                closing.idle.as_mut().reset(closing.deadline.min(Instant::now() + IDLE_LINGER));
            }
        }
        Poll::Ready(Ok(()))
    }
}
