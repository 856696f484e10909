//! Copies between two streams. Each direction ends on its own.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::delay::copy_late;

const SMALL_BUFFER: usize = 8 * 1024;
const LARGE_BUFFER: usize = 256 * 1024;

/// Copies both ways until both have ended, or one fails.
///
/// `delay` is added to each round trip. All of it is on the way back, because each timer adds an error of
/// its own.
pub async fn join(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    delay: Option<impl Fn() -> Duration>,
) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let upload = async {
        copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let download = async {
        match delay {
            Some(delay) => Box::pin(copy_late(&mut from_server, &mut to_client, delay)).await?,
            None => copy(&mut from_server, &mut to_client).await?,
        }
        to_client.shutdown().await
    };
    tokio::try_join!(upload, download).map(drop)
}

/// As [`join`], with fewer packets and system calls for a short connection. Close both sockets after it.
pub async fn join_tcp(client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
    async fn pass(
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        has_one_ended: &AtomicBool,
    ) -> io::Result<()> {
        copy_with(&mut from, &mut to, cork_if_last).await?;
        // The second direction needs no shutdown, because both sockets are about to close.
        if has_one_ended.swap(true, Ordering::Relaxed) { Ok(()) } else { to.shutdown().await }
    }
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let ended = AtomicBool::new(false);
    tokio::try_join!(pass(from_client, to_server, &ended), pass(from_server, to_client, &ended))
        .map(drop)
}

async fn copy(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    copy_with(from, to, |_, _| Ok(())).await
}

/// The buffer starts small, so that idle and chatty connections cost little, and grows for bulk.
/// `on_drained` runs before the write of a read that has left nothing waiting.
async fn copy_with<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
    from: &mut R,
    to: &mut W,
    on_drained: impl Fn(&R, &W) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(SMALL_BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        let is_full = buffer.len() == buffer.capacity();
        if !is_full {
            on_drained(from, to)?;
        }
        to.write_all(&buffer).await?;
        to.flush().await?;
        if is_full && buffer.len() < LARGE_BUFFER {
            buffer = Vec::with_capacity(buffer.len() * 2);
        }
        buffer.clear();
    }
    Ok(())
}

/// If the peer has sent a FIN, holds the last bytes back so that they share a packet with ours. A reset
/// does not count: the bytes before a reset must be sent before the reset is passed on.
#[cfg(target_os = "linux")]
fn cork_if_last(from: &ReadHalf<'_>, to: &WriteHalf<'_>) -> io::Result<()> {
    use tokio::io::Interest;
    let ready = futures::FutureExt::now_or_never(from.ready(Interest::READABLE | Interest::ERROR));
    match ready.and_then(Result::ok) {
        Some(ready) if ready.is_read_closed() && !ready.is_error() => {
            socket2::SockRef::from(to.as_ref()).set_tcp_cork(true)
        }
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn cork_if_last(_: &ReadHalf<'_>, _: &WriteHalf<'_>) -> io::Result<()> {
    Ok(())
}
