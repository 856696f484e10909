//! Batches the small writes of many connections in time.
//!
//! Tokio runs each request as far as it can before the next. The reader's core then sleeps between writes,
//! and each wake-up costs an interrupt. So a task yields once before it writes, and under load one wake-up
//! serves many writes.
//!
//! That gains about 16% on 32 connections, and costs a lone connection about 7 µs for each request.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::unconstrained;

/// A busy thread runs this many tasks before it polls for I/O. With Tokio's default of 61, new reads would
/// come between the writes.
pub const TASKS_BETWEEN_POLLS: u32 = 1024;
/// A longer write is most likely part of a body, whose reader is awake already.
const MAX_BATCH_BYTES: usize = 16 * 1024;

/// What a write does once the peer has closed the connection.
#[derive(Clone, Copy)]
pub enum AfterReset {
    Fail,
    /// A pod may answer and close mid-upload. After a failed write hyper would discard the response that is
    /// waiting in the socket, so only the read side ends the connection.
    Discard,
}

impl AfterReset {
    fn apply<T>(self, outcome: io::Result<T>, as_if_done: T) -> io::Result<T> {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        outcome.or_else(|error| match (self, error.kind()) {
            (Self::Discard, BrokenPipe | ConnectionReset | ConnectionAborted) => Ok(as_if_done),
            _ => Err(error),
        })
    }
}

/// Buffers a small write, and sends it on flush or drop.
///
/// Returning `Pending` once would save the copy. But hyper and Tokio keep reading meanwhile, and discard
/// unwritten data if that read fails.
///
/// Wrap this around TLS, not inside: TLS tries only once to write the alert of a failed handshake.
pub struct Batching<T: AsyncWrite + Unpin> {
    stream: T,
    after_reset: AfterReset,
    pending: Vec<u8>,
    /// Yield only once per flush, or the task would spin on a full socket.
    has_yielded: bool,
}

impl<T: AsyncWrite + Unpin> Batching<T> {
    pub fn new(stream: T, after_reset: AfterReset) -> Self {
        Self { stream, after_reset, pending: Vec::new(), has_yielded: false }
    }

    fn poll_write_pending(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.pending.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(context, &self.pending));
            match self.after_reset.apply(written, self.pending.len())? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written => drop(self.pending.drain(..written)),
            }
        }
        // Free the buffer, so that an idle connection costs no memory.
        (self.pending, self.has_yielded) = (Vec::new(), false);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> Drop for Batching<T> {
    /// A connection that ends in an error is not flushed, and its last bytes often name the cause.
    fn drop(&mut self) {
        unconstrained(poll_fn(|context| self.poll_write_pending(context))).now_or_never();
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Batching<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Batching<T> {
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
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        if self.pending.len() + length > MAX_BATCH_BYTES {
            ready!(self.poll_write_pending(context))?;
            let written = Pin::new(&mut self.stream).poll_write_vectored(context, pieces);
            return written.map(|written| self.after_reset.apply(written, length));
        }
        self.pending.reserve(length);
        pieces.iter().for_each(|piece| self.pending.extend_from_slice(piece));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.pending.is_empty() && !self.has_yielded {
            self.has_yielded = true;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(self.poll_write_pending(context))?;
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        flushed.map(|flushed| self.after_reset.apply(flushed, ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_pending(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
