//! Where probes are sent from: here, a node, or the forwarder when nodes cannot be reached from here.

use std::io;
use std::net::{SocketAddr, UdpSocket};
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
use super::node::NodeNamespace;
use super::remote::Remote;
use crate::engine::Engine;
use crate::model::{Family, PROBE_PORTS, PROBE_TTL, ProbeResult};
use crate::os;
use crate::task::spawn;

#[derive(Clone, PartialEq)]
pub enum Prober {
    Local,
    /// As `Local`, but only to an address that this machine has. Any other would leave by the default route.
    OwnAddresses,
    InContainer(Arc<Remote>),
    InNode(Arc<NodeNamespace>),
}

impl Prober {
    pub async fn in_container(engine: &Engine, container: &str) -> Result<Self> {
        let session = engine.run_script(container, include_str!("probes.sh")).await?;
        Ok(Self::InContainer(Arc::new(Remote::new(session))))
    }

    /// In a container each attempt is a process, which costs far more and does not end when it is dropped.
    pub(super) fn is_local(&self) -> bool {
        !matches!(self, Self::InContainer(_))
    }

    /// Returns `None` if the probe could not be made.
    pub async fn check(&self, check: Check, target: SocketAddr) -> Option<ProbeResult> {
        let node = match self {
            Self::OwnAddresses if UdpSocket::bind((target.ip(), 0)).is_err() => return None,
            Self::Local | Self::OwnAddresses => None,
            Self::InNode(node) => Some(&**node),
            Self::InContainer(remote) => return remote.check(check, target).await,
        };
        #[cfg(test)]
        let check_locally =
            |check, target, node: Option<_>| super::fake::check(check, target, node.is_some());
        check_locally(check, target, node).await
    }
}

#[cfg_attr(test, expect(dead_code, reason = "tests have a fake in its place"))]
async fn check_locally(
    check: Check,
    target: SocketAddr,
    node: Option<&NodeNamespace>,
) -> Option<ProbeResult> {
    let family = Family::of(target.ip());
    let from_node = match node {
        Some(node) => Some(node.socket(family).await?),
        None => None,
    };
    let attempt = async {
        let stream = match (check, from_node) {
            (_, Some(socket)) => on_probe_port(socket, target)?.connect(target).await?,
            (Check::Connect, None) => connect_for_probe(target).await?,
            (Check::Healthz, None) => TcpStream::connect(target).await?,
        };
        let is_healthy = async |stream| {
            get_healthz(stream, target).await.is_ok_and(|status| status == StatusCode::OK)
        };
        io::Result::Ok(check == Check::Connect || is_healthy(stream).await)
    };
    match timeout(TIMEOUT, attempt).await {
        Ok(Ok(true)) => Some(ProbeResult::Up),
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Some(ProbeResult::Refused)
        }
        Ok(Err(error)) if os::is_out_of_descriptors(&error) => None,
        // Another probe from the node has the same ports.
        Ok(Err(error)) if error.kind() == io::ErrorKind::AddrNotAvailable && node.is_some() => None,
        _ => Some(ProbeResult::Down),
    }
}

/// Tells whether this machine's own kernel refuses connections to a port. Only Linux can ask without
/// the listener noticing. With a TTL of 1 the packet goes no further, even where it is translated.
pub async fn is_closed_here(target: SocketAddr) -> bool {
    let attempt = async {
        unseen(os::tcp_socket(Family::of(target.ip()))?, target, 1)?.connect(target).await
    };
    os::CAN_SHARE_KERNEL
        && matches!(timeout(TIMEOUT, attempt).await, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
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
    let attempts = if os::CAN_SHARE_KERNEL { 8 } else { 0 };
    for _ in 0..attempts {
        match on_probe_port(os::tcp_socket(family)?, target)?.connect(target).await {
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
            outcome => return outcome,
        }
    }
    unseen(os::tcp_socket(family)?, target, PROBE_TTL)?.connect(target).await
}

/// If each port that it tries is taken, the system chooses one.
fn on_probe_port(socket: TcpSocket, target: SocketAddr) -> io::Result<TcpSocket> {
    let (socket, any) = (unseen(socket, target, PROBE_TTL)?, Family::of(target.ip()).unspecified());
    socket.set_reuseaddr(true)?;
    (0..8).any(|_| socket.bind((any, fastrand::u16(PROBE_PORTS)).into()).is_ok());
    Ok(socket)
}

fn unseen(socket: TcpSocket, target: SocketAddr, ttl: u8) -> io::Result<TcpSocket> {
    let options = SockRef::from(&socket);
    match target {
        SocketAddr::V4(_) => options.set_ttl_v4(ttl.into())?,
        SocketAddr::V6(_) => options.set_unicast_hops_v6(ttl.into())?,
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
