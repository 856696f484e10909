//! The DNS server of `--dns`, and what has this machine's resolver ask it.

mod answer;
mod resolver;
mod server;

pub use self::resolver::SystemResolver;
pub use self::server::Server;
