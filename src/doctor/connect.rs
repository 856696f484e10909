//! Connects to one of kindlb's addresses from this machine.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::model::ProbeResult;
use crate::probe::{Check, Prober};

/// macOS gives a process 256 descriptors.
static CONNECTIONS: Semaphore = Semaphore::const_new(128);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// A relay that is refused further on closes its client's connection within a few milliseconds.
const RELAY_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Direct,
    /// A tunnel or a portmap accepts the connection before it makes its own.
    Relayed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Outcome {
    /// The far end has accepted the connection, or has sent something.
    #[display("answers")]
    Answered,
    /// A relay has accepted it and keeps it open, as it also would while its own attempt hangs.
    #[display("accepts connections")]
    Held,
    #[display("accepts connections and closes them at once")]
    Closed,
    #[display("refuses connections")]
    Refused,
    #[display("does not answer")]
    Silent,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Answered | Self::Held)
    }
}

pub async fn attempt(target: SocketAddr, path: Path) -> Outcome {
    let _permit = CONNECTIONS.acquire().await;
    match path {
        Path::Relayed => through_relay(target).await,
        Path::Direct => match Prober::Local.check(Check::Connect, target).await {
            Some(ProbeResult::Up | ProbeResult::Lossy) => Outcome::Answered,
            Some(ProbeResult::Refused) => Outcome::Refused,
            Some(ProbeResult::Down) | None => Outcome::Silent,
        },
    }
}

async fn through_relay(target: SocketAddr) -> Outcome {
    let mut stream = match timeout(CONNECT_TIMEOUT, TcpStream::connect(target)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return Outcome::Refused,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionReset => return Outcome::Closed,
        Ok(Err(_)) | Err(_) => return Outcome::Silent,
    };
    match timeout(RELAY_TIME, stream.read(&mut [0])).await {
        Ok(Ok(1..)) => Outcome::Answered,
        Ok(Ok(0) | Err(_)) => Outcome::Closed,
        Err(_) => Outcome::Held,
    }
}
