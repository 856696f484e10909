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
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep};

use super::budget::Account;
use super::datagrams::Datagrams;
use super::delay::DelayLine;
use crate::model::RelayConfig;
use crate::task::{Shared, Task, sleep_until, spawn, ticks};

pub const IDLE: Duration = Duration::from_secs(60);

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
    shared: Shared<Arc<RelayConfig>>,
    account: Account,
) {
    let (listener, mut datagrams) = (Arc::new(listener), Datagrams::new());
    let mut sessions: HashMap<SocketAddr, Session> = HashMap::new();
    let mut sweeps = ticks(IDLE / 12);
    loop {
        tokio::select! {
            _ = listener.readable() => {}
            _ = sweeps.tick(), if !sessions.is_empty() => {
                sessions.retain(|_, session| session.last_active.lock().elapsed() < IDLE && !session.replies.is_finished());
                continue;
            }
        }
        let (received, config) = (datagrams.receive(&listener), shared.lock().clone());
        for run in datagrams.runs() {
            let client = run.sender;
            let target = || config.upstream_for(client, address);
            let is_current = |session: &Session| {
                !session.replies.is_finished()
                    && (Arc::ptr_eq(&session.config, &config)
                        || target() == session.upstream.peer_addr().ok())
            };
            let session = sessions.remove(&client).filter(is_current).or_else(|| {
                let (target, permit) = (target()?, account.take_udp_session(sessions.len())?);
                Session::open(&listener, client, target, &shared, permit)
            });
            if let Some(session) = session {
                *session.last_active.lock() = Instant::now();
                run.send(&session.upstream, None).await;
                sessions.insert(client, Session { config: config.clone(), ..session });
            }
        }
        match received.map_err(|error| error.kind()) {
            // Windows reports a reset here if an earlier reply has found its client gone.
            Ok(()) | Err(io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionReset) => {
                consume_budget().await
            }
            Err(_) => sleep(Duration::from_millis(20)).await,
        }
    }
}

impl Session {
    fn open(
        listener: &Arc<UdpSocket>,
        client: SocketAddr,
        target: SocketAddr,
        shared: &Shared<Arc<RelayConfig>>,
        _permit: OwnedSemaphorePermit,
    ) -> Option<Self> {
        let socket = Socket::new(Domain::for_address(target), Type::DGRAM, None).ok()?;
        socket.connect(&target.into()).ok()?;
        let (upstream, last_active) =
            (Arc::new(prepare(socket).ok()?), Shared::new(Instant::now()));
        let (config, from, to) = (shared.lock().clone(), upstream.clone(), listener.clone());
        let replies = match config.detour {
            Some(_) => {
                spawn(pass_replies_late(from, to, client, last_active.clone(), shared.clone()))
            }
            None => spawn(pass_replies(from, to, client, last_active.clone())),
        };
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
        let mut datagrams = Datagrams::new();
        loop {
            let received = datagrams.receive(&upstream);
            for run in datagrams.runs() {
                run.send(&listener, Some(client)).await;
            }
            match received {
                Ok(()) => consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => return,
            }
        }
        *last_active.lock() = Instant::now();
    }
}

/// A datagram for which the line has no room is lost, as in a router's full queue.
async fn pass_replies_late(
    upstream: Arc<UdpSocket>,
    listener: Arc<UdpSocket>,
    client: SocketAddr,
    last_active: Shared<Instant>,
    config: Shared<Arc<RelayConfig>>,
) {
    let mut line = DelayLine::default();
    loop {
        while let Some(datagram) = line.pop_due() {
            listener.send_to(&datagram, client).await.ok();
            *last_active.lock() = Instant::now();
        }
        tokio::select! {
            _ = upstream.readable() => {}
            () = sleep_until(line.next_due()) => continue,
        }
        let mut datagram = Vec::with_capacity(u16::MAX.into());
        if upstream.try_recv_buf(&mut datagram).is_ok() && line.has_room() {
            line.push_datagram(&datagram, config.lock().draw_delay().unwrap_or_default());
        }
        consume_budget().await;
    }
}
