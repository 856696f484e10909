//! Where probes are sent from: here, or inside the forwarder when nodes cannot be reached from here.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::check::{Check, TIMEOUT};
use super::remote::Remote;
use crate::engine::Engine;
use crate::model::{Family, PROBE_PORTS, PROBE_TTL, ProbeResult};
use crate::task::spawn;

#[derive(Clone, PartialEq)]
pub enum Prober {
    Local,
    InContainer(Arc<Remote>),
}

impl Prober {
    pub async fn in_container(engine: &Engine, container: &str) -> Result<Self> {
        let session = engine.run_script(container, include_str!("probes.sh")).await?;
        Ok(Self::InContainer(Arc::new(Remote::new(session))))
    }

    /// In a container each attempt is a process, which costs far more and does not end when it is dropped.
    pub(super) fn is_local(&self) -> bool {
        *self == Self::Local
    }

    /// Returns `None` if the probe could not be made.
    pub async fn check(&self, check: Check, target: SocketAddr) -> Option<ProbeResult> {
        match self {
            Self::Local => {
                #[cfg(test)]
                let check_locally = super::fake::check;
                let answer = timeout(TIMEOUT, check_locally(check, target)).await;
                answer.unwrap_or(Some(ProbeResult::Down))
            }
            Self::InContainer(remote) => remote.check(check, target).await,
        }
    }
}

#[cfg_attr(test, expect(dead_code, reason = "tests have a fake in its place"))]
async fn check_locally(check: Check, target: SocketAddr) -> Option<ProbeResult> {
    let connected = match check {
        Check::Connect => connect_for_probe(target).await,
        Check::Healthz => TcpStream::connect(target).await,
    };
    let is_up = match connected {
        Ok(_) if check == Check::Connect => true,
        Ok(stream) => get_healthz(stream, target).await.is_ok_and(|got| got == StatusCode::OK),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            return Some(ProbeResult::Refused);
        }
        Err(error) if crate::os::is_out_of_descriptors(&error) => return None,
        Err(_) => false,
    };
    Some(if is_up { ProbeResult::Up } else { ProbeResult::Down })
}

async fn get_healthz(stream: TcpStream, target: SocketAddr) -> Result<StatusCode> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let _connection = spawn(connection);
    let request = Request::get("/healthz")
        .header(header::HOST, target.to_string())
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    Ok(sender.send_request(request).await?.status())
}

/// Opens a connection that is only meant to be closed again.
async fn connect_for_probe(target: SocketAddr) -> io::Result<TcpStream> {
    let family = Family::of(target.ip());
    let attempts = if crate::os::CAN_SHARE_KERNEL { 8 } else { 0 };
    for _ in 0..attempts {
        let socket = probe_socket(family)?;
        socket.set_reuseaddr(true)?;
        if socket.bind((family.unspecified(), fastrand::u16(PROBE_PORTS)).into()).is_ok() {
            match socket.connect(target).await {
                Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
                outcome => return outcome,
            }
        }
    }
    probe_socket(family)?.connect(target).await
}

fn probe_socket(family: Family) -> io::Result<TcpSocket> {
    let socket = if family == Family::V4 { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let options = SockRef::from(&socket);
    match family {
        Family::V4 => options.set_ttl_v4(PROBE_TTL.into())?,
        Family::V6 => options.set_unicast_hops_v6(PROBE_TTL.into())?,
    }
    // The handshake's last packet is delayed and the close sends a reset in its place. So the
    // server's kernel answers, and the program behind it never sees a connection.
    #[cfg(target_os = "linux")]
    {
        options.set_tcp_quickack(false)?;
        options.set_linger(Some(std::time::Duration::ZERO))?;
    }
    Ok(socket)
}
