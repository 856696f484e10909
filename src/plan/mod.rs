//! Decides everything and does nothing: addresses, backends, route tables and statuses, with no I/O.
//!
//! [`Planner::update`] takes snapshots of the inputs, finds the keys that differ from the last ones,
//! and runs the jobs that have read those keys. docs/architecture.md follows one edit through it.

pub mod access;
pub mod address;
mod cluster;
mod context;
mod deadlines;
pub mod gateway;
pub mod ingress;
mod inputs;
mod limits;
mod locations;
mod memo;
pub mod names;
mod options;
mod output;
mod overlaid;
mod overlay;
mod paths;
mod planner;
mod pod_health;
mod pods;
pub mod proxied;
mod publish;
mod reads;
pub mod report;
mod served;
pub mod service;
mod status;
#[cfg(test)]
mod tests;
mod url;

pub use self::inputs::{Forwarding, Inputs, Phase};
pub use self::options::{CLASS, Classes, Options, Settings};
pub use self::output::{ClusterPlan, Plan};
pub use self::overlaid::{FaultOutcome, PlannedRelay};
pub use self::planner::{Planner, Work};
pub use self::publish::{Notice, Publication, Publisher, Standing, Standings, known_provider};
pub use self::served::{Served, Source};
pub use self::url::{example_host, url, web_url};
