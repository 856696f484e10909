//! The TCP relay. A reset is passed on as a reset.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::budget::Account;
use super::copy::{join, join_tcp};
use super::header::header;
use crate::handover::Handover;
use crate::model::{Detour, RelayConfig};
use crate::os;
use crate::task::Shared;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(
    listener: TcpListener,
    address: SocketAddr,
    config: Shared<Arc<RelayConfig>>,
    account: Account,
    handover: Handover,
) {
    // A forwarder leads to a detour's relay, so that may be handed connections, as the proxy is.
    let mut handed = config.lock().detour.map(|_| handover.receive_for(address));
    loop {
        let (client, from, is_admitted) = tokio::select! {
            (client, from) = os::accept(&listener, "") => (client, from, false),
            Some(handed) = async { handed.as_mut()?.recv().await } => match handed.adopt() {
                Ok((client, from)) => (client, from, true),
                Err(_) => continue,
            },
        };
        let current = config.lock().clone();
        let upstream = match is_admitted {
            true => current.upstreams.first().copied(),
            false => current.upstream_for(from, address.ip()),
        };
        let Some(upstream) = upstream else {
            reset_on_close(&client);
            continue;
        };
        let Err(mut client) = handover.give(upstream, client).await else { continue };
        let Some(permit) = account.take(2) else {
            reset_on_close(&client);
            continue;
        };
        let config = config.clone();
        tokio::spawn(async move {
            if relay(&mut client, from, upstream, &config).await.is_err() {
                reset_on_close(&client);
            }
            drop((client, permit));
        });
    }
}

async fn relay(
    client: &mut TcpStream,
    from: SocketAddr,
    upstream: SocketAddr,
    config: &Shared<Arc<RelayConfig>>,
) -> io::Result<()> {
    let mut server = timeout(CONNECT_TIMEOUT, TcpStream::connect(upstream)).await??;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // Keep-alives free the session when a client on the LAN disappears.
    SockRef::from(&*client)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    let detour = config.lock().detour;
    if let Some(Detour { front, header: Some(version), .. }) = detour {
        server.write_all(&header(version, from, front.socket())?).await?;
    }
    let outcome = if detour.is_some_and(|detour| detour.delay.is_some()) {
        let delay = || config.lock().draw_delay().unwrap_or_default();
        join(client, &mut server, Some(delay)).await
    } else {
        join_tcp(client, &mut server).await
    };
    if outcome.is_err() {
        reset_on_close(&server);
    }
    outcome
}

fn reset_on_close(stream: &TcpStream) {
    stream.set_zero_linger().ok();
}
