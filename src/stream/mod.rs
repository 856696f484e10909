//! Bytes that pass through this process unread: tunnels, host ports, delays, the PROXY protocol, and the
//! proxy's plain TCP.

mod budget;
mod config;
mod copy;
mod datagrams;
mod delay;
mod header;
mod listener;
mod relay;
mod tcp;
mod udp;
mod workers;

pub use self::budget::{Budget, Limit, UDP_SESSIONS_PER_PORT};
pub use self::copy::join;
pub use self::delay::due_after;
pub use self::listener::{Accepted, Listener};
pub use self::relay::Relay;
pub use self::udp::IDLE as UDP_IDLE;
pub use self::workers::Workers;
