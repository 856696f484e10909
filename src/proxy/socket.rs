//! A TCP stream to a client or a pod. It sends a small message with `send`, which costs the kernel less
//! than `writev`.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

/// Above this size, copying costs more than `writev`.
const MAX_JOINED_BYTES: usize = 1024;

pub struct Socket {
    pub stream: TcpStream,
    /// Counts against the connection limit for as long as the socket is open, also after an upgrade.
    pub _permit: OwnedSemaphorePermit,
    /// Keeps the plan from removing a pod's private frontend.
    pub _frontend: Option<Arc<()>>,
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = pieces {
            return self.poll_write(context, only);
        }
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() > MAX_JOINED_BYTES {
            return Pin::new(&mut self.stream).poll_write_vectored(context, pieces);
        }
        let (mut joined, mut length) = ([0; MAX_JOINED_BYTES], 0);
        for piece in pieces {
            joined[length..][..piece.len()].copy_from_slice(piece);
            length += piece.len();
        }
        self.poll_write(context, &joined[..length])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
