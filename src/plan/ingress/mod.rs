//! Everything that is particular to Ingress. A cluster's Ingresses share one balancer and its route tables.

mod authentication;
mod backends;
mod class;
mod fetcher;
mod guards;
mod host_guard;
mod jobs;
mod member;
mod mutual_tls;
mod nginx;
mod node_forwards;
mod passthrough;
mod policies;
mod reader;
mod rules;
mod snippet;
mod status;
mod tls;
mod traffic;
mod values;

pub use self::class::{IngressSettings, Server};
pub(super) use self::jobs::{Ingresses, schedule_changes};
pub use self::member::ports;
pub use self::node_forwards::node_forwards;
pub use self::snippet::{Block, Snippet};
pub use self::status::{IngressPlan, withdrawn};
