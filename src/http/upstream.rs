//! A backend's endpoints, and how to speak to them.

use std::sync::Arc;

use super::Refusal;
use crate::model::gateway::AltName;
use crate::model::{Authorities, Front, Health, KeyPair};

/// One port of a Service, as the proxy reaches it for one balancer.
#[derive(Debug)]
pub struct Upstream {
    /// Formatted as `NAMESPACE/NAME:PORT`.
    pub name: String,
    /// Stable across plans, so that round robin keeps its position.
    pub id: u64,
    /// The list is never empty.
    pub endpoints: Result<Vec<UpstreamEndpoint>, Refusal>,
    pub is_http2: bool,
    pub tls: Option<Arc<ClientTls>>,
    pub observed: Observed,
}

/// What probes have shown of an upstream. The proxy does not look at it.
#[derive(Debug, Default, Hash)]
pub struct Observed {
    pub health: Health,
    /// The endpoints that do not answer, each with what was observed. They get no traffic unless all are here.
    pub failing: Vec<(UpstreamEndpoint, String)>,
}

#[derive(Clone, Debug, Hash)]
pub struct UpstreamEndpoint {
    /// Identifies the pod, and is stable across restarts of kindlb.
    pub id: u64,
    /// The private frontend that leads to the pod.
    pub front: Front,
    /// The pod's name and address, for messages.
    pub label: String,
}

#[derive(Debug)]
pub struct ClientTls {
    /// Differs between any two different TLS configurations.
    pub id: u64,
    /// With `None` any certificate is accepted, and no SNI is sent.
    pub check: Option<BackendCheck>,
    pub identity: Option<KeyPair>,
}

#[derive(Debug)]
pub struct BackendCheck {
    pub server_name: String,
    /// `None` stands for the system's trust store.
    pub authorities: Option<Authorities>,
    /// If not empty, the backend's certificate must match one of these instead of `server_name`.
    pub alt_names: Vec<AltName>,
}
