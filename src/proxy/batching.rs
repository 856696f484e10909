//! Makes the small writes of many connections follow each other closely.
//!
//! Tokio takes each request as far as it can go before it turns to the next. The core of the clients
//! or the pods then falls asleep between any two, and waking it costs an interrupt. So a task goes to
//! the end of its thread's queue once before it writes, and under load that core is woken once for all.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A busy thread runs this many tasks before it asks the kernel for new events. With Tokio's usual
/// 61, new reads would come between the writes.
pub const TASKS_BETWEEN_POLLS: u32 = 1024;
/// A longer write is most likely part of a body, whose reader is awake already.
const LONGEST_BATCHED: usize = 16 * 1024;

/// It belongs outside TLS, which tries only once to write the alert that says why a handshake failed.
pub struct Batching<T> {
    stream: T,
    has_yielded: bool,
}

impl<T> Batching<T> {
    pub fn new(stream: T) -> Self {
        Self { stream, has_yielded: false }
    }

    fn poll_turn(&mut self, context: &Context<'_>, length: usize) -> Poll<()> {
        if self.has_yielded || length > LONGEST_BATCHED {
            self.has_yielded = false;
            return Poll::Ready(());
        }
        self.has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Batching<T> {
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
        ready!(self.poll_turn(context, pieces.iter().map(|piece| piece.len()).sum()));
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
