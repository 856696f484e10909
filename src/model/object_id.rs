//! The objects that commands can name: Services, Gateways, Ingresses and routes.

use std::sync::Arc;

use derive_more::Display;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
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

/// It is displayed as the pattern that means this object and no other: `KIND/CLUSTER/NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}/{cluster}/{object}", kind.prefix())]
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

    /// The inverse of [`route_name`](Self::route_name).
    pub fn of_route(cluster: &str, route: &str) -> Option<Self> {
        let (kind, object) = route.split_once(' ')?;
        let (namespace, name) = object.split_once('/')?;
        Some(Self::new(ObjectKind::named(kind)?, cluster, &ObjectName::new(namespace, name)))
    }

    /// Tells whether kindlb sees its connections, but not the requests in them.
    pub fn is_opaque(&self) -> bool {
        use ApiKind::{TcpRoute, TlsRoute, UdpRoute};
        matches!(self.kind, ObjectKind::SERVICE | ObjectKind::Route(TcpRoute | UdpRoute | TlsRoute))
    }
}

impl From<Owner> for ObjectId {
    fn from(Owner { kind, cluster, object }: Owner) -> Self {
        Self { cluster, kind: ObjectKind::Owner(kind), object }
    }
}

impl Serialize for ObjectId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.cluster, self.route_name()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ObjectId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (cluster, name) = <(String, String)>::deserialize(deserializer)?;
        Self::of_route(&cluster, &name).ok_or_else(|| Error::custom(format!("{name} is no object")))
    }
}
