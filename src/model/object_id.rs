//! The objects that commands can name: Services, Gateways, Ingresses and routes.

use std::fmt;
use std::sync::Arc;

use super::gateway::ApiKind;
use super::{ObjectName, Owner, OwnerKind};

pub const ROUTE_KINDS: [ApiKind; 5] = [
    ApiKind::HttpRoute,
    ApiKind::GrpcRoute,
    ApiKind::TlsRoute,
    ApiKind::TcpRoute,
    ApiKind::UdpRoute,
];

/// It is displayed as a manifest has it, such as `HTTPRoute`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum ObjectKind {
    Owner(OwnerKind),
    Route(ApiKind),
}

impl ObjectKind {
    pub const SERVICE: Self = Self::Owner(OwnerKind::Service);
    pub const GATEWAY: Self = Self::Owner(OwnerKind::Gateway);
    pub const INGRESS: Self = Self::Owner(OwnerKind::Ingress);

    /// Reads a kind in any of kubectl's spellings, such as `ing` or `ingresses.networking.k8s.io`.
    pub fn named(word: &str) -> Option<Self> {
        match word.split('.').next()?.to_ascii_lowercase().as_str() {
            "svc" | "service" | "services" => Some(Self::SERVICE),
            "gtw" | "gateway" | "gateways" => Some(Self::GATEWAY),
            "ing" | "ingress" | "ingresses" => Some(Self::INGRESS),
            other => {
                let singular = other.strip_suffix('s').unwrap_or(other);
                let is_named = |kind: &ApiKind| kind.name().eq_ignore_ascii_case(singular);
                ROUTE_KINDS.into_iter().find(is_named).map(Self::Route)
            }
        }
    }

    /// Returns the word that stands for the kind in front of a name.
    pub fn prefix(self) -> String {
        match self {
            Self::SERVICE => "svc".to_owned(),
            other => other.to_string().to_ascii_lowercase(),
        }
    }

    pub fn is_route(self) -> bool {
        matches!(self, Self::Route(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    pub cluster: Arc<str>,
    pub kind: ObjectKind,
    pub object: ObjectName,
}

impl ObjectId {
    pub fn new(kind: ObjectKind, cluster: &str, object: &ObjectName) -> Self {
        Self { cluster: cluster.into(), kind, object: object.clone() }
    }

    /// Returns `None` for a route.
    pub fn owner(&self) -> Option<Owner> {
        let ObjectKind::Owner(kind) = self.kind else { return None };
        Some(Owner::new(kind, &self.cluster, &self.object))
    }

    /// Returns the name that the proxy's rules have for a route or an Ingress: `KIND NAMESPACE/NAME`.
    pub fn route_name(&self) -> String {
        format!("{} {}", self.kind, self.object)
    }
}

impl From<Owner> for ObjectId {
    fn from(Owner { kind, cluster, object }: Owner) -> Self {
        Self { cluster, kind: ObjectKind::Owner(kind), object }
    }
}

/// Writes the pattern that means this object and no other: `KIND/CLUSTER/NAMESPACE/NAME`.
impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind.prefix(), self.cluster, self.object)
    }
}
