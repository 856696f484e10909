//! Makes the small writes of many connections follow each other closely.
//!
//! Tokio takes each request as far as it can go before it turns to the next. The core of the clients
//! or the pods then falls asleep between any two, and waking it costs an interrupt. So a task goes to
//! the end of its thread's queue once before it writes, and under load that core is woken once for all.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::unconstrained;

/// A busy thread runs this many tasks before it asks the kernel for new events. With Tokio's usual
/// 61, new reads would come between the writes.
pub const TASKS_BETWEEN_POLLS: u32 = 1024;
/// A longer write is most likely part of a body, whose reader is awake already.
const LONGEST_BATCHED: usize = 16 * 1024;

/// Takes a small write at once, and passes it on when it is flushed or dropped.
///
/// To refuse the write for a turn would save a copy. But hyper and Tokio read on meanwhile, and
/// discard what they have not written if that read fails.
///
/// It belongs outside TLS, which tries only once to write the alert that says why a handshake failed.
pub struct Batching<T: AsyncWrite + Unpin> {
    stream: T,
    held: Vec<u8>,
    /// The task yields only once for what is held, or a full socket would keep it running for ever.
    has_yielded: bool,
}

impl<T: AsyncWrite + Unpin> Batching<T> {
    pub fn new(stream: T) -> Self {
        Self { stream, held: Vec::new(), has_yielded: false }
    }

    fn poll_write_held(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.held))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(self.held.drain(..written)),
            }
        }
        // An idle connection keeps no memory for this.
        (self.held, self.has_yielded) = (Vec::new(), false);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> Drop for Batching<T> {
    /// A connection that ends in an error is not flushed, and its last bytes often name the cause.
    fn drop(&mut self) {
        unconstrained(poll_fn(|context| self.poll_write_held(context))).now_or_never();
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
        if self.held.len() + length > LONGEST_BATCHED {
            ready!(self.poll_write_held(context))?;
            return Pin::new(&mut self.stream).poll_write_vectored(context, pieces);
        }
        self.held.reserve(length);
        pieces.iter().for_each(|piece| self.held.extend_from_slice(piece));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.held.is_empty() && !self.has_yielded {
            self.has_yielded = true;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(self.poll_write_held(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_held(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
