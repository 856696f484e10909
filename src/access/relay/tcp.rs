//! The TCP relay. Each direction ends on its own, and a reset is passed on as a reset.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::{Account, RelayConfig};
use crate::handover::Handover;
use crate::os;
use crate::task::Shared;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SMALL_BUFFER: usize = 8 * 1024;
const LARGE_BUFFER: usize = 256 * 1024;

pub async fn serve(
    listener: TcpListener,
    address: IpAddr,
    config: Shared<Arc<RelayConfig>>,
    account: Account,
    handover: Handover,
) {
    loop {
        let (client, from) = os::accept(&listener, "").await;
        let config = config.lock().clone();
        let Some(upstream) = config.upstream_for(from, address) else {
            reset_on_close(&client);
            continue;
        };
        let Err(mut client) = handover.give(upstream, client).await else { continue };
        let Some(permit) = account.take(2) else {
            reset_on_close(&client);
            continue;
        };
        tokio::spawn(async move {
            if relay(&mut client, upstream).await.is_err() {
                reset_on_close(&client);
            }
            drop((client, permit));
        });
    }
}

async fn relay(client: &mut TcpStream, upstream: SocketAddr) -> io::Result<()> {
    let mut server = timeout(CONNECT_TIMEOUT, TcpStream::connect(upstream)).await??;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // Keep-alives free the session when a client on the LAN disappears.
    SockRef::from(&*client)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let has_one_ended = AtomicBool::new(false);
    let outcome = tokio::try_join!(
        pump(from_client, to_server, &has_one_ended),
        pump(from_server, to_client, &has_one_ended)
    );
    if outcome.is_err() {
        reset_on_close(&server);
    }
    outcome.map(drop)
}

/// The buffer starts small, so that idle and chatty connections cost little, and grows for bulk.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    has_one_ended: &AtomicBool,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(SMALL_BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        // Cork the last bytes, so that they share a packet with the FIN.
        #[cfg(target_os = "linux")]
        if buffer.len() < buffer.capacity() && has_ended(&from) {
            SockRef::from(to.as_ref()).set_tcp_cork(true)?;
        }
        to.write_all(&buffer).await?;
        if buffer.len() == buffer.capacity() && buffer.len() < LARGE_BUFFER {
            buffer = Vec::with_capacity(buffer.len() * 2);
        }
        buffer.clear();
    }
    // The second direction needs no shutdown, because both sockets are about to close.
    if has_one_ended.swap(true, Ordering::Relaxed) { Ok(()) } else { to.shutdown().await }
}

/// Tells whether the peer has sent a FIN. A reset does not count: the bytes before a reset must be sent
/// before the reset is passed on.
#[cfg(target_os = "linux")]
fn has_ended(from: &ReadHalf<'_>) -> bool {
    use tokio::io::Interest;
    let ready = futures::FutureExt::now_or_never(from.ready(Interest::READABLE | Interest::ERROR));
    ready.and_then(Result::ok).is_some_and(|ready| ready.is_read_closed() && !ready.is_error())
}

fn reset_on_close(stream: &TcpStream) {
    stream.set_zero_linger().ok();
}
