//! Everything that is particular to Gateway API: addresses, route tables, frontends and statuses.

mod attach;
mod backends;
mod class;
mod compiled;
mod conditions;
mod filters;
mod frontends;
mod input;
mod jobs;
mod listener_status;
mod listeners;
mod matches;
mod naming;
mod planner;
mod policy;
mod references;
mod routes;
mod rules;
mod status;
mod withdrawal;

pub(super) use self::input::GatewayInput;
pub(super) use self::jobs::Gateways;
pub use self::status::GatewayPlan;
pub use self::withdrawal::withdrawn;
