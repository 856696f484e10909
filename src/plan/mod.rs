//! Decides everything and does nothing: addresses, backends, route tables and statuses, with no I/O.
//!
//! [`Planner::update`] takes snapshots of the inputs, finds the keys that differ from the last ones,
//! and runs the jobs that have read those keys. docs/architecture.md follows one edit through it.
//!
//! A change to a Service or its slices plans that Service and the upstreams that lead to it. Their routes
//! follow only if the pods or their health differ. A route plans itself, the table of each of its hosts and
//! its Gateway's status. An Ingress plans every rule on each of its hosts. A Gateway's listeners,
//! ListenerSets or client certificate plan all its routes. A Node, a node's health, the engine's containers
//! or how a network is served plan everything, by the same jobs.
//!
//! Some steps visit more than the edit. With `--names`, a changed name resolves all names and rewrites the
//! file. A change to the pods that are probed rebuilds the list of private frontends. Under tunnels and
//! portmaps each pass visits every slot. While a pool is exhausted, each changed request is weighed with
//! all that wait. While a Gateway waits for a Secret, each edit visits all its routes.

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
