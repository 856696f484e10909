//! The UDP relay: one session, with a socket of its own, for each client.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use super::budget::Account;
use crate::model::RelayConfig;
use crate::task::{Shared, Task, spawn, ticks};

pub const IDLE: Duration = Duration::from_secs(60);
const MAX_DATAGRAM: usize = 65_535;

struct Session {
    upstream: Arc<UdpSocket>,
    /// The configuration by which `upstream` was last checked.
    config: Arc<RelayConfig>,
    last_active: Shared<Instant>,
    replies: Task,
    _permit: OwnedSemaphorePermit,
}

pub fn prepare(socket: Socket) -> io::Result<UdpSocket> {
    // macOS refuses a datagram that is larger than the send buffer, which starts at 9 KiB.
    socket.set_send_buffer_size(1 << 20).ok();
    socket.set_recv_buffer_size(1 << 20).ok();
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket.into())
}

pub async fn serve(
    listener: UdpSocket,
    address: IpAddr,
    config: Shared<Arc<RelayConfig>>,
    account: Account,
) {
    let (listener, mut datagram) = (Arc::new(listener), Vec::with_capacity(MAX_DATAGRAM));
    let mut sessions: HashMap<SocketAddr, Session> = HashMap::new();
    let mut sweeps = ticks(IDLE / 12);
    loop {
        datagram.clear();
        let client = tokio::select! {
            received = listener.recv_buf_from(&mut datagram) => match received {
                Ok((_, client)) => client,
                // Windows reports here that an earlier reply found its client gone.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => continue,
                Err(_) => {
                    sleep(Duration::from_millis(20)).await;
                    continue;
                }
            },
            _ = sweeps.tick(), if !sessions.is_empty() => {
                sessions.retain(|_, session| session.last_active.lock().elapsed() < IDLE && !session.replies.is_finished());
                continue;
            }
        };
        let config = config.lock().clone();
        let target = || config.upstream_for(client, address);
        let is_current = |session: &Session| {
            !session.replies.is_finished()
                && (Arc::ptr_eq(&session.config, &config)
                    || target() == session.upstream.peer_addr().ok())
        };
        let session = sessions.remove(&client).filter(is_current).or_else(|| {
            let (target, permit) = (target()?, account.take_udp_session(sessions.len())?);
            Session::open(&listener, client, target, config.clone(), permit)
        });
        if let Some(session) = session {
            *session.last_active.lock() = Instant::now();
            session.upstream.send(&datagram).await.ok();
            sessions.insert(client, Session { config, ..session });
        }
    }
}

impl Session {
    fn open(
        listener: &Arc<UdpSocket>,
        client: SocketAddr,
        target: SocketAddr,
        config: Arc<RelayConfig>,
        _permit: OwnedSemaphorePermit,
    ) -> Option<Self> {
        let socket = Socket::new(Domain::for_address(target), Type::DGRAM, None).ok()?;
        socket.connect(&target.into()).ok()?;
        let (upstream, last_active) =
            (Arc::new(prepare(socket).ok()?), Shared::new(Instant::now()));
        let replies =
            spawn(pass_replies(upstream.clone(), listener.clone(), client, last_active.clone()));
        Some(Self { upstream, config, last_active, replies, _permit })
    }
}

async fn pass_replies(
    upstream: Arc<UdpSocket>,
    listener: Arc<UdpSocket>,
    client: SocketAddr,
    last_active: Shared<Instant>,
) {
    while upstream
        .ready(Interest::READABLE | Interest::ERROR)
        .await
        .is_ok_and(|ready| !ready.is_error())
    {
        // The buffer is allocated for each burst, so that an idle session holds no buffer.
        let mut datagram = Vec::with_capacity(MAX_DATAGRAM);
        loop {
            datagram.clear();
            match upstream.try_recv_buf(&mut datagram) {
                Ok(_) => drop(listener.send_to(&datagram, client).await),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => return,
            }
        }
        *last_active.lock() = Instant::now();
    }
}
