//! What is planned for a balancer that uses the proxy.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::http::PortTable;
use crate::model::{Front, Health, Problem, ProxySocket, ServicePort};

/// What the proxy does for one balancer.
#[derive(Debug, Default)]
pub struct Proxied {
    /// The ports that the proxy serves.
    pub tables: Vec<Arc<PortTable>>,
    pub sockets: Vec<ProxySocket>,
    /// All of the balancer's ports, as a Service would have them.
    pub ports: Vec<ServicePort>,
    /// A socket or a first probe result is still missing.
    pub is_pending: bool,
    /// Why connections do not reach the proxy.
    pub problem: Option<Problem>,
    /// The fronts behind which the proxy or a pod is known to answer, each with the team of its probes.
    pub answering: BTreeMap<Front, u64>,
    /// Some rule has source ranges, and the engine shows a node who on the LAN is connecting.
    pub must_see_lan_clients: bool,
    /// Whether clients get as far as those.
    pub health: Health,
}
