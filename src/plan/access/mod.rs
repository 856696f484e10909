//! How this machine reaches the balancers: the forwarder, the access, slots and local listeners.

pub mod choice;
pub mod connect;
mod network;
mod path;
mod portmaps;
mod provisioning;
pub mod slots;

pub use self::network::{AccessFacts, AccessPlan};
pub use self::path::AccessPath;
pub use self::portmaps::{format_portmaps, parse_portmaps};
pub use self::provisioning::{NetworkOutcome, Provisioning, provision};
pub use self::slots::SlotStatus;
