//! A cluster's objects, reduced to what planning needs.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::gateway::GatewayObjects;
use super::{
    ASSIGNED_IPS, CLOUD_HEADER_KEYS, DataSource, Family, IngressObjects, ObjectName, OrdMap,
    PORTMAPS, Port, PortReference, Protocol, Published, SourceData, foreign_annotation,
};

pub const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
/// external-dns takes an object's names from these, and so does `--names`. The first is since its 0.22.
pub const HOSTNAMES: [&str; 2] =
    ["external-dns.kubernetes.io/hostname", "external-dns.alpha.kubernetes.io/hostname"];
/// The newer prefix comes first. It wins wherever it is present, even with an empty value.
pub const METALLB_PREFIXES: [&str; 2] = ["metallb.io/", "metallb.universe.tf/"];

/// Tells whether an annotation with this lower-case key is one that users write for us.
pub fn is_user_annotation(key: &str) -> bool {
    let ours = key.starts_with("kindlb.dev/") && ![ASSIGNED_IPS, PORTMAPS].contains(&key);
    ours || key == SOURCE_RANGES
        || METALLB_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || foreign_annotation(key).is_some()
}

/// Tells whether a plan looks at an annotation with this lower-case key.
pub fn is_read_annotation(key: &str) -> bool {
    is_user_annotation(key) || HOSTNAMES.contains(&key) || CLOUD_HEADER_KEYS.contains(&key)
}

pub type ServiceAndSliceName = (ObjectName, String);

/// A snapshot of one cluster. Its tables are persistent, so it is cheap to copy and to compare.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub services: OrdMap<ObjectName, Arc<Service>>,
    pub nodes: OrdMap<String, Node>,
    pub slices: OrdMap<ServiceAndSliceName, Arc<Slice>>,
    pub ingress: IngressObjects,
    pub gateway: GatewayObjects,
    /// The Secrets and ConfigMaps that a plan has asked for. One that is missing has not been read yet.
    pub data_sources: OrdMap<DataSource, SourceData>,
}

impl Objects {
    pub fn slices_of(&self, service: &ObjectName) -> impl Iterator<Item = &Slice> {
        let from_first = self.slices.range((service.clone(), String::new())..);
        from_first.take_while(move |((owner, _), _)| owner == service).map(|(_, slice)| &**slice)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub uid: String,
    pub version: String,
    /// The time of its creation, in seconds since the epoch. The older Service wins a tie for an address.
    pub created: i64,
    pub deleting: bool,
    pub is_load_balancer: bool,
    pub external_name: Option<String>,
    pub class: Option<String>,
    pub families: Vec<Family>,
    pub ports: Vec<ServicePort>,
    /// The `targetPort` of each port.
    pub target_ports: Vec<(Port, PortReference)>,
    pub policy: Policy,
    pub affinity: Option<u32>,
    pub selector: BTreeMap<String, String>,
    pub source_ranges: Vec<String>,
    pub load_balancer_ip: Option<String>,
    /// Only [those that kindlb reads](is_read_annotation) are kept, with their keys in lower case.
    pub annotations: BTreeMap<String, String>,
    pub published: Published,
    /// The field manager that last wrote the addresses in the status.
    pub status_writer: Option<String>,
}

impl Service {
    /// Tells whether it is a load balancer, or still carries something from when it was one.
    pub fn concerns_a_provider(&self) -> bool {
        self.is_load_balancer || self.published != Published::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServicePort {
    pub name: String,
    pub port: Port,
    pub node_port: Option<u16>,
    pub app_protocol: Option<String>,
}

/// A Service's `externalTrafficPolicy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Policy {
    #[default]
    Cluster,
    Local {
        health_port: u16,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// The node's InternalIPs, with the primary one first.
    pub addresses: Vec<IpAddr>,
    /// The ranges that Kubernetes has given it for its pods. Not every CNI uses them.
    pub pod_ranges: Vec<IpNet>,
    /// It carries `node.kubernetes.io/exclude-from-external-load-balancers`.
    pub excluded: bool,
    /// It is being deleted, or the autoscaler is about to.
    pub leaving: bool,
    /// It waits for a cloud provider to initialise it.
    pub uninitialized: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    /// This is `None` for `addressType: FQDN`.
    pub family: Option<Family>,
    pub ports: Vec<(String, Port)>,
    /// Only the endpoints that can take traffic are kept.
    pub endpoints: Vec<Endpoint>,
    /// The pods, or else the addresses, of the endpoints that are not ready and not terminating.
    pub unready: Vec<String>,
}

impl Slice {
    /// Yields the endpoints if the slice is of this family and has this port, each with its number for it.
    pub fn endpoints_for(
        &self,
        port: &ServicePort,
        family: Family,
    ) -> impl Iterator<Item = (&Endpoint, u16)> + use<'_> {
        let number =
            self.port(&port.name, port.port.protocol).filter(|_| self.family == Some(family));
        number
            .into_iter()
            .flat_map(|number| self.endpoints.iter().map(move |endpoint| (endpoint, number)))
    }

    pub fn port(&self, name: &str, protocol: Protocol) -> Option<u16> {
        let matching = self.ports.iter().find(|(n, port)| n == name && port.protocol == protocol);
        matching.map(|(_, port)| port.number)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub address: String,
    /// A slice that is written by hand need not name a pod.
    pub pod: Option<PodName>,
    pub node: Option<String>,
    pub state: EndpointState,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodName {
    pub name: String,
    /// A StatefulSet's new pod has the name of the old one, and only this differs.
    pub uid: String,
}

/// The better state is the lesser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EndpointState {
    #[default]
    Ready,
    /// It is terminating, and still serving.
    Draining,
}
