//! A backend's endpoints, and how to speak to them.

use std::sync::Arc;

use super::Refusal;
use crate::model::gateway::AltName;
use crate::model::{Authorities, Front, Health, KeyPair, fingerprint};

/// One port of a Service, as the proxy reaches it for one balancer.
#[derive(Debug)]
pub struct Upstream {
    /// Formatted as `NAMESPACE/NAME:PORT`, or outside the cluster as `HOST:PORT`.
    pub name: String,
    /// Stable across plans, so that round robin keeps its position.
    pub id: u64,
    /// The list is never empty.
    pub endpoints: Result<Vec<UpstreamEndpoint>, Refusal>,
    pub is_http2: bool,
    pub tls: Option<Arc<ClientTls>>,
    pub observed: Observed,
}

impl Upstream {
    /// Returns the Service's name, without its namespace, and the port.
    pub fn service_and_port(&self) -> (&str, &str) {
        let own = self.name.split_once('/').map_or(&*self.name, |(_, own)| own);
        own.rsplit_once(':').unwrap_or((own, ""))
    }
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

impl UpstreamEndpoint {
    /// An endpoint that is no pod has its address for a name.
    pub fn pod_name(&self) -> &str {
        self.label.split(' ').next().unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct ClientTls {
    /// Differs between any two different TLS configurations.
    pub id: u64,
    /// The name that the backend's certificate is checked for.
    pub server_name: String,
    pub sends_server_name: bool,
    /// With `None` any certificate is accepted.
    pub check: Option<BackendCheck>,
    pub identity: Option<KeyPair>,
}

impl ClientTls {
    pub fn new(
        server_name: String,
        sends_server_name: bool,
        check: Option<BackendCheck>,
        identity: Option<KeyPair>,
    ) -> Arc<Self> {
        // Backends that make no use of their name share one configuration.
        let used_name = (sends_server_name || check.is_some()).then_some(&server_name);
        let id = fingerprint((used_name, sends_server_name, &check, &identity));
        Arc::new(Self { id, server_name, sends_server_name, check, identity })
    }
}

#[derive(Clone, Debug, Hash)]
pub struct BackendCheck {
    /// `None` stands for the system's trust store.
    pub authorities: Option<Authorities>,
    /// If not empty, the backend's certificate must match one of these instead of the server name.
    pub alt_names: Vec<AltName>,
}
