//! Everything that is particular to Gateway API: addresses, route tables, frontends and statuses.

mod attach;
mod backends;
mod class;
mod compiler;
mod conditions;
mod filters;
mod frontends;
mod health;
mod input;
mod jobs;
mod listener_status;
mod listeners;
mod matches;
mod naming;
mod parent;
mod policy;
mod references;
mod route_plan;
mod routes;
mod rules;
mod status;
mod withdrawal;

pub(super) use self::input::address_request;
pub(super) use self::jobs::Gateways;
pub use self::route_plan::RoutePlan;
pub use self::status::GatewayPlan;
pub use self::withdrawal::withdrawn;
