//! What Gateways and Ingresses have in common: frontends that lead to the proxy, and from there to pods.

mod backends;
mod certificates;
mod endpoints;
mod external;
mod leases;
mod patterns;
mod plan;
mod planner;
mod ports;
mod private;

pub use self::backends::{BackendPort, unusable_upstream};
pub use self::certificates::wrong_hosts;
pub use self::leases::{Leases, PrivatePorts};
pub use self::patterns::Patterns;
pub use self::plan::Proxied;
pub use self::planner::ProxyPlanner;
pub use self::private::private_sources;
