//! The route tables as plain values.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use smallvec::SmallVec;

use super::{Affinity, Canary, HostMap, Policies, Refusal, Reply, Routes};
use crate::model::gateway::AltName;
use crate::model::{Authorities, Front, KeyPair, OrdSet, ProxiedPort};

/// All listeners on one port of one Gateway, or of a cluster's Ingresses.
#[derive(Debug)]
pub struct PortTable {
    pub port: ProxiedPort,
    /// Each connection begins with a TLS handshake.
    pub is_tls: bool,
    pub listeners: HostMap<ListenerTable>,
    /// The [`Rule::route`] of every route on these listeners.
    pub route_names: OrdSet<Arc<str>>,
    /// The rules of the HTTPS listeners that have none of their own.
    pub shared_routes: Option<Arc<Routes>>,
    /// Some Secret has not been read yet, so a listener that lacks a certificate may soon have one.
    pub awaits_secrets: bool,
}

#[derive(Clone, Debug)]
pub struct ListenerTable {
    pub name: String,
    pub handling: Handling,
}

#[derive(Clone, Debug)]
pub enum Handling {
    Http(Arc<Routes>),
    /// `None` stands for the port's shared rules. One connection may request the hosts of all
    /// listeners that use the shared rules.
    Https(ServerTls, Option<Arc<Routes>>),
    /// The proxy terminates TLS and forwards the plaintext as a stream.
    Terminate(ServerTls, HostMap<Arc<Rule>>),
    Passthrough(HostMap<Arc<Rule>>),
    /// An invalid listener, with the reason. It keeps its hosts from falling through to a less specific one.
    Broken(String),
}

#[derive(Clone, Debug, Default, Hash)]
pub struct ServerTls {
    pub certificates: Vec<KeyPair>,
    /// The proxy makes a certificate for this name.
    pub self_signed: Option<String>,
    /// The CAs that client certificates are verified against.
    pub client_authorities: Option<Authorities>,
    /// A client certificate is requested, but a client with an invalid one or none is admitted too.
    pub admits_anyone: bool,
    /// Changes with `client_authorities` and `admits_anyone`, so that a connection cannot outlive
    /// the check that it passed.
    pub client_check: u64,
}

#[derive(Debug, Default)]
pub struct Rule {
    /// Formatted as `HTTPRoute NAMESPACE/NAME` or `Ingress NAMESPACE/NAME`.
    pub route: Arc<str>,
    /// The rule's name or index, or for an Ingress its host and path.
    pub name: String,
    /// Why the rule answers every request with 500.
    pub fault: Option<String>,
    pub policies: Policies,
    pub backends: SmallVec<[WeightedBackend; 1]>,
    pub timeouts: Timeouts,
    pub retry: Option<Retry>,
    /// A request with a longer body gets 413.
    pub body_limit: Option<u64>,
    pub affinity: Option<Arc<Affinity>>,
    /// Selects the requests that go to the second backend, whatever the weights.
    pub canary: Option<Canary>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    /// For all attempts together, and the response's body.
    pub request: Option<Duration>,
    /// The same for one attempt.
    pub backend: Option<Duration>,
    pub stalls: Stalls,
}

/// How long a backend may make no progress. Unlike a timeout, none of these ends a stream that flows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stalls {
    pub connect: Option<Duration>,
    pub send: Option<Duration>,
    pub read: Option<Duration>,
}

#[derive(Debug)]
pub struct WeightedBackend {
    pub weight: u32,
    pub policies: Policies,
    pub upstream: Arc<Upstream>,
}

#[derive(Debug)]
pub struct Retry {
    pub codes: Vec<u16>,
    /// The number of retries, not counting the first attempt.
    pub attempts: u32,
    pub backoff: Duration,
}

impl Rule {
    pub fn refusal(&self, status: StatusCode, cause: &str) -> Refusal {
        Refusal::new(status, format!("{}, rule {}: {cause}", self.route, self.name))
    }

    /// Prefixes a policy's refusal with the rule's name.
    pub(super) fn name_in(&self, reply: Reply) -> Reply {
        match reply {
            Reply::Refusal(Refusal { status, cause }) => self.refusal(status, &cause).into(),
            Reply::Empty(..) => reply,
        }
    }

    /// Tells whether the rule denies some or all clients.
    pub fn is_guarded(&self) -> bool {
        self.fault.is_some() || self.policies.iter().any(|policy| policy.is_guard())
    }

    /// Checks a TLS stream's client, whose requests the proxy never sees.
    pub fn check_stream(&self, client: IpAddr) -> Result<(), Refusal> {
        self.check()?;
        let checked = self.policies.iter().try_for_each(|policy| policy.on_stream(client));
        checked.map_err(|Refusal { status, cause }| self.refusal(status, &cause))
    }

    /// Fails for a rule that asks for something which kindlb does not do.
    pub fn check(&self) -> Result<(), Refusal> {
        self.fault
            .as_ref()
            .map_or(Ok(()), |fault| Err(self.refusal(StatusCode::INTERNAL_SERVER_ERROR, fault)))
    }

    /// Gives each backend its weight's share of the values of `random`.
    pub fn pick(&self, random: u64) -> Result<&WeightedBackend, Refusal> {
        let total: u64 = self.backends.iter().map(|backend| u64::from(backend.weight)).sum();
        let mut left = random.checked_rem(total).unwrap_or(0);
        for backend in &self.backends {
            match left.checked_sub(backend.weight.into()) {
                Some(rest) => left = rest,
                None => return Ok(backend),
            }
        }
        Err(self.refusal(StatusCode::INTERNAL_SERVER_ERROR, "it has no backend with a weight"))
    }
}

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
