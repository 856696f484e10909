//! What the daemon says of itself. [`Report`] is the output of `kindlb status -o json`, so its
//! fields may be added to and never changed.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    Access, ForwarderKind, ObjectId, ObjectKind, ObjectName, Owner, OwnerKind, Protocol, State,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub version: String,
    pub pid: u32,
    pub engine: String,
    /// Where `start` sent its log. The client fills in this and `flags`.
    pub log: Option<PathBuf>,
    /// The flags in force, but for those that have their default.
    pub flags: Vec<String>,
    /// Where this machine can ask for kindlb's names. It is `None` without `--dns`.
    #[serde(default)]
    pub dns: Option<SocketAddr>,
    /// Why this machine does not resolve the wildcards.
    #[serde(default, rename = "dnsProblem")]
    pub dns_problem: Option<String>,
    pub networks: Vec<NetworkReport>,
    pub clusters: Vec<ClusterReport>,
    pub services: Vec<BalancerReport>,
    pub gateways: Vec<ProxiedReport>,
    pub ingresses: Vec<ProxiedReport>,
    /// The last release lacks this field, and the other ones that have a default.
    #[serde(default)]
    pub routes: Vec<RouteReport>,
    pub unserved: Vec<UnservedReport>,
    #[serde(default)]
    pub faults: Vec<FaultReport>,
}

/// A fault that `kindlb fault` has set.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FaultReport {
    pub id: u64,
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    /// Such as `Service` or `HTTPRoute`.
    pub kind: String,
    /// Such as `delay 200ms, loss 5%, port 80`.
    pub fault: String,
    pub seconds_left: u64,
    /// Why it is not in force now.
    pub problem: Option<String>,
}

impl FaultReport {
    pub fn target(&self) -> Option<ObjectId> {
        let name = ObjectName::new(&self.namespace, &self.name);
        Some(ObjectId::new(ObjectKind::named(&self.kind)?, &self.cluster, &name))
    }
}

impl Report {
    /// Yields the object's faults that are in force.
    pub fn faults_on<'a>(&'a self, id: &'a ObjectId) -> impl Iterator<Item = &'a FaultReport> {
        let is_on_it = |fault: &&FaultReport| fault.target().as_ref() == Some(id);
        self.faults.iter().filter(is_on_it).filter(|fault| fault.problem.is_none())
    }

    /// Yields every Service, Gateway and Ingress that is served.
    pub fn balancers(&self) -> impl Iterator<Item = (Owner, &BalancerReport)> {
        let services = self.services.iter().map(|service| (OwnerKind::Service, service));
        let gateways = self.gateways.iter().map(|gateway| (OwnerKind::Gateway, &gateway.balancer));
        let ingresses =
            self.ingresses.iter().map(|ingress| (OwnerKind::Ingress, &ingress.balancer));
        services.chain(gateways).chain(ingresses).map(|(kind, report)| (report.owner(kind), report))
    }

    pub fn balancer(&self, owner: &Owner) -> Option<&BalancerReport> {
        match owner.kind {
            OwnerKind::Service => self.services.iter().find(|service| service.has_name_of(owner)),
            OwnerKind::Gateway | OwnerKind::Ingress => Some(&self.proxied(owner)?.balancer),
            OwnerKind::System => None,
        }
    }

    /// Returns `None` for a route.
    pub fn balancer_of(&self, id: &ObjectId) -> Option<&BalancerReport> {
        self.balancer(&id.owner()?)
    }

    /// The last release reports only `reachable`, so each of its states is read as `pending`.
    pub fn with_states(mut self) -> Self {
        let proxied = self.gateways.iter_mut().chain(&mut self.ingresses);
        for balancer in self.services.iter_mut().chain(proxied.map(|own| &mut own.balancer)) {
            if balancer.reachable && balancer.state == State::Pending {
                balancer.state = State::Ready;
            }
        }
        self
    }

    pub fn proxied(&self, owner: &Owner) -> Option<&ProxiedReport> {
        let reports = match owner.kind {
            OwnerKind::Gateway => &self.gateways,
            OwnerKind::Ingress => &self.ingresses,
            OwnerKind::Service | OwnerKind::System => return None,
        };
        reports.iter().find(|report| report.balancer.has_name_of(owner))
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterReport> {
        self.clusters.iter().find(|cluster| cluster.name == name)
    }

    pub fn network(&self, name: &str) -> Option<&NetworkReport> {
        self.networks.iter().find(|network| network.name == name)
    }

    /// Says why a whole cluster is left alone, if it is.
    pub fn why_unserved(&self, cluster: &str) -> Option<&str> {
        let mut clusters = self.unserved.iter().filter(|unserved| unserved.name.is_none());
        Some(&clusters.find(|unserved| unserved.cluster == cluster)?.reason)
    }
}

impl BalancerReport {
    fn has_name_of(&self, Owner { cluster, object, .. }: &Owner) -> bool {
        *self.cluster == **cluster
            && *self.namespace == *object.namespace
            && *self.name == *object.name
    }

    pub fn owner(&self, kind: OwnerKind) -> Owner {
        Owner::new(kind, &self.cluster, &ObjectName::new(&self.namespace, &self.name))
    }
}

impl PortReport {
    pub fn name(&self) -> String {
        format!("{}/{}", self.port, self.protocol)
    }
}

impl RouteReport {
    /// Returns `None` for a kind of route that only a later release knows.
    pub fn id(&self) -> Option<ObjectId> {
        let name = ObjectName::new(&self.namespace, &self.name);
        Some(ObjectId::new(ObjectKind::named(&self.kind)?, &self.cluster, &name))
    }

    /// Yields the Gateways that it names and that kindlb serves.
    pub fn parents(&self) -> impl Iterator<Item = Owner> {
        let names = self.gateways.iter().filter_map(|gateway| gateway.split_once('/'));
        names.map(|(namespace, name)| {
            Owner::new(OwnerKind::Gateway, &self.cluster, &ObjectName::new(namespace, name))
        })
    }
}

impl UnservedReport {
    /// Returns `None` for a whole cluster.
    pub fn owner(&self) -> Option<Owner> {
        let kind = self.kind.as_ref()?.parse().ok()?;
        let name = ObjectName::new(self.namespace.as_ref()?, self.name.as_ref()?);
        Some(Owner::new(kind, &self.cluster, &name))
    }
}

/// A cluster, or a LoadBalancer Service, a Gateway or an Ingress in one, that kindlb leaves alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnservedReport {
    pub cluster: String,
    /// This, `namespace` and `name` are `None` for a whole cluster.
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub reason: String,
    /// No other controller is known to serve the object either, so its state is `pending`.
    #[serde(default)]
    pub orphaned: bool,
    /// The hosts in its manifest.
    #[serde(default)]
    pub hosts: Vec<String>,
}

/// A route of Gateway API that names one of kindlb's Gateways, or no Gateway that exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouteReport {
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    /// Such as `HTTPRoute`.
    pub kind: String,
    pub state: State,
    /// Why it is not ready.
    pub message: Option<String>,
    /// The Gateways that it names and that kindlb serves, each written `NAMESPACE/NAME`.
    pub gateways: Vec<String>,
    /// The hosts in its manifest.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// Where the app answers. The client fills this in.
    #[serde(default)]
    pub url: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NetworkReport {
    pub name: String,
    pub forwarder: Option<ForwarderKind>,
    pub access: Option<Access>,
    pub error: Option<String>,
    /// This describes the forwarder's table.
    pub conntrack: Option<ConntrackUsage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterReport {
    pub name: String,
    pub network: String,
    pub connected: bool,
    pub error: Option<String>,
    /// Errors that concern neither one object nor the connection.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BalancerReport {
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub mode: String,
    #[serde(default)]
    pub state: State,
    /// Its state is `ready` or `degraded`.
    pub reachable: bool,
    /// This and `message` say why it is not ready.
    pub reason: Option<String>,
    pub message: Option<String>,
    pub ports: Vec<PortReport>,
    pub nodes: Vec<NodeReport>,
    /// The condition's message, if it is reachable with a reservation.
    pub note: Option<String>,
    pub warnings: Vec<WarningReport>,
    /// Its names in the hosts file, and with `--dns` its wildcards too.
    pub names: Vec<String>,
    /// This is `None` unless it is a Service with a selector.
    pub pods: Option<PodsReport>,
    /// Where the app answers. The client fills this in.
    #[serde(default)]
    pub url: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodsReport {
    pub ready: usize,
    /// The names of the pods that are not ready and not terminating.
    pub unready: Vec<String>,
}

/// A Gateway or an Ingress.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProxiedReport {
    #[serde(flatten)]
    pub balancer: BalancerReport,
    /// Each is written `HTTPRoute NAMESPACE/NAME`, or for an Ingress `HOST/PATH`.
    pub routes: Vec<String>,
    /// A Gateway's condition `Programmed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub programmed: Option<bool>,
    pub endpoints: Vec<EndpointReport>,
    /// The backends that have no endpoint to send to.
    pub unavailable: Vec<UnavailableReport>,
    #[serde(default)]
    pub locations: Vec<LocationReport>,
}

/// The best path that a route or an Ingress has on one host and port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocationReport {
    /// It is written `KIND NAMESPACE/NAME`.
    pub route: String,
    /// This may be a wildcard, and is `None` for any host.
    pub host: Option<String>,
    pub port: u16,
    pub path: String,
    pub responder: Responder,
}

/// What answers a plain request to a location. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Responder {
    Backend,
    /// No rule of the route takes a plain request, as when each one needs a header.
    Unmatched,
    /// The rule is invalid, or has no backend that works.
    Error,
    Redirect,
}

/// An endpoint that the proxy sends to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndpointReport {
    /// It is written `NAMESPACE/SERVICE:PORT`.
    pub backend: String,
    pub endpoint: String,
    /// The private frontend that leads to it.
    pub frontend: SocketAddr,
    /// What was observed, if it does not answer.
    #[serde(default)]
    pub problem: Option<String>,
    /// The proxy's connections to the endpoint, each of which may carry many requests.
    pub connections: u64,
    pub open: u64,
    /// The requests for this Gateway or Ingress that the endpoint has answered.
    #[serde(default)]
    pub requests: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnavailableReport {
    pub backend: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WarningReport {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortReport {
    pub port: u16,
    pub protocol: Protocol,
    /// It is `http` or `https`, where the port is known to speak that.
    pub scheme: Option<String>,
    /// New connections that passed the source ranges, whether they were then served or refused.
    pub connections: u64,
    pub served: u64,
    pub refused: u64,
    /// Attempts that the source ranges denied.
    pub denied: u64,
    /// Established TCP connections, or the other flows that the kernel tracks.
    pub open: u64,
    pub per_backend: Vec<BackendReport>,
    pub backends: Vec<SocketAddr>,
    pub portmap: Option<SocketAddr>,
    pub host_ports: Vec<SocketAddr>,
    /// What was observed, if the port does not answer.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackendReport {
    pub address: SocketAddr,
    pub node: Option<String>,
    pub pod: Option<String>,
    /// New connections since this became a backend.
    pub connections: u64,
    pub open: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    /// It takes new connections for this balancer.
    pub healthy: bool,
    /// Why it takes none.
    pub reason: Option<String>,
}

/// How full a conntrack table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConntrackUsage {
    pub entries: u32,
    pub limit: u32,
}

impl ConntrackUsage {
    /// Reads the count and the limit, in that order.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split_whitespace().map(str::parse);
        Some(Self { entries: numbers.next()?.ok()?, limit: numbers.next()?.ok()? })
    }

    /// A storm keeps a table just under its limit, because the kernel evicts entries to make room.
    pub fn is_full(self) -> bool {
        self.limit > 0 && self.entries >= self.limit - self.limit / 20
    }
}
