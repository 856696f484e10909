//! The TCP relay. A reset is passed on as a reset.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::budget::Account;
use super::copy::join_tcp;
use crate::handover::Handover;
use crate::model::RelayConfig;
use crate::os;
use crate::task::Shared;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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
    let outcome = join_tcp(client, &mut server).await;
    if outcome.is_err() {
        reset_on_close(&server);
    }
    outcome
}

fn reset_on_close(stream: &TcpStream) {
    stream.set_zero_linger().ok();
}
