//! Everything that is particular to Ingress. A cluster's Ingresses share one balancer and its route tables.

mod backends;
mod class;
mod guards;
mod jobs;
mod member;
mod nginx;
mod passthrough;
mod policies;
mod rules;
mod status;
mod tls;
mod values;

pub use self::class::{IngressSettings, Server};
pub(super) use self::jobs::{Ingresses, schedule_changes};
pub use self::member::ports;
pub use self::status::{IngressPlan, withdrawn};
