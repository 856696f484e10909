//! What all tasks of the daemon share. Only the snapshots and the measures change while it runs.

use std::time::Duration;

use super::dns::Dns;
use super::measures::Measures;
use super::state::Snapshots;
use crate::engine::Engine;
use crate::handover::Handover;
use crate::model::Failure;
use crate::plan::Options;

/// Each kernel is checked this often for damage that raised no event.
pub const AUDIT_INTERVAL: Duration = Duration::from_secs(30);

pub struct Environment {
    /// `options.clusters` is the filter given at the start. The current one is `Inventory::filter`.
    pub options: Options,
    pub engine: Engine,
    /// Why this process cannot program this machine's kernel, if it cannot.
    pub host_problem: Option<Failure>,
    /// Passes accepted connections to the proxy.
    pub handover: Handover,
    /// `None` without `--dns`.
    pub dns: Option<Dns>,
    pub measures: Measures,
    pub snapshots: Snapshots,
}
