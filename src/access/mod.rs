//! The aliases and relays through which this machine reaches an address that it has no route to,
//! and fixed localhost ports.

pub mod alias;
mod listeners;
pub mod namespace;
pub mod relay;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

pub use self::listeners::{Listeners, Redirect};
use crate::error::failure;
use crate::os;

/// Fails if this process may not make tunnels. `why` is the reason that tunnels are needed.
pub fn check_tunnel_privilege(why: &str) -> anyhow::Result<()> {
    if alias::is_permitted() {
        return Ok(());
    }
    Err(failure(
        format!("{why}, and tunnels need {} to add addresses to this machine", os::PRIVILEGE),
        format!("{}, or use `kindlb --access portmap`, which needs no privilege", os::ELEVATE),
    ))
}

/// Waits for the next client. It pauses after an error, which lasts while no descriptor is free.
async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                tracing::debug!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(20)).await;
            }
        }
    }
}
