//! The kinds of Gateway API, the metadata of an object, and references between objects.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::ObjectName;

pub const GROUP: &str = "gateway.networking.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ApiKind {
    GatewayClass,
    Gateway,
    ListenerSet,
    HttpRoute,
    GrpcRoute,
    TlsRoute,
    TcpRoute,
    UdpRoute,
    ReferenceGrant,
    BackendTlsPolicy,
    /// This is Kubernetes' own. Listeners choose routes by its labels.
    Namespace,
}

impl ApiKind {
    /// The kinds that have a CustomResourceDefinition.
    pub const CUSTOM: [Self; 10] = [
        Self::GatewayClass,
        Self::Gateway,
        Self::ListenerSet,
        Self::HttpRoute,
        Self::GrpcRoute,
        Self::TlsRoute,
        Self::TcpRoute,
        Self::UdpRoute,
        Self::ReferenceGrant,
        Self::BackendTlsPolicy,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::GatewayClass => "GatewayClass",
            Self::Gateway => "Gateway",
            Self::ListenerSet => "ListenerSet",
            Self::HttpRoute => "HTTPRoute",
            Self::GrpcRoute => "GRPCRoute",
            Self::TlsRoute => "TLSRoute",
            Self::TcpRoute => "TCPRoute",
            Self::UdpRoute => "UDPRoute",
            Self::ReferenceGrant => "ReferenceGrant",
            Self::BackendTlsPolicy => "BackendTLSPolicy",
            Self::Namespace => "Namespace",
        }
    }

    /// Tells whether it is a kind of route that the proxy serves.
    pub fn uses_proxy(self) -> bool {
        matches!(self, Self::HttpRoute | Self::GrpcRoute | Self::TlsRoute)
    }

    pub fn plural(self) -> String {
        match self {
            Self::GatewayClass => "gatewayclasses".to_owned(),
            Self::BackendTlsPolicy => "backendtlspolicies".to_owned(),
            regular => format!("{}s", regular.name().to_ascii_lowercase()),
        }
    }
}

impl fmt::Display for ApiKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meta {
    pub kind: ApiKind,
    /// The version of the API in which the cluster serves this kind.
    pub api_version: &'static str,
    pub name: ObjectName,
    pub uid: String,
    pub version: String,
    pub generation: i64,
    /// The time of its creation, in seconds since the epoch.
    pub created: i64,
    pub labels: BTreeMap<String, String>,
    /// Only kindlb's and [those that it reads](crate::model::is_read_annotation) are kept, with their keys in lower case.
    pub annotations: BTreeMap<String, String>,
}

impl Meta {
    /// Tells whether one of this object's references names that Gateway or ListenerSet.
    pub fn refers_to(&self, reference: &Reference, parent: &Self) -> bool {
        reference.gateway_kind() == Some(parent.kind.name())
            && *reference.name == *parent.name.name
            && reference.namespace_or(self) == &*parent.name.namespace
    }

    /// Returns a reference to this object, spelt out as the API server would store it.
    pub fn reference(&self) -> Reference {
        Reference {
            group: Some(GROUP.to_owned()),
            kind: Some(self.kind.name().to_owned()),
            namespace: Some(self.name.namespace.to_string()),
            name: self.name.name.to_string(),
            ..Reference::default()
        }
    }

    /// Creation time, then name. Of two conflicting objects, the lesser wins.
    pub fn seniority(&self) -> (i64, &ObjectName) {
        (self.created, &self.name)
    }
}

impl fmt::Display for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name.namespace {
            "" => write!(f, "{} {}", self.kind, self.name.name),
            _ => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// Names another object. Each use has its own defaults for the group and the kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, Hash)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

impl Reference {
    pub fn namespace_or<'a>(&'a self, referrer: &'a Meta) -> &'a str {
        self.namespace.as_deref().unwrap_or(&referrer.name.namespace)
    }

    pub fn target(&self, referrer: &Meta) -> ObjectName {
        ObjectName::new(self.namespace_or(referrer), &self.name)
    }

    /// Returns the kind, if it is one of Kubernetes' core group.
    pub fn core_kind<'a>(&'a self, default: &'a str) -> Option<&'a str> {
        let is_core = self.group.as_deref().is_none_or(|group| ["", "core"].contains(&group));
        is_core.then(|| self.kind.as_deref().unwrap_or(default))
    }

    /// Returns the kind, if it is one of Gateway API.
    pub fn gateway_kind(&self) -> Option<&str> {
        let is_ours = self.group.as_deref().is_none_or(|group| group == GROUP);
        is_ours.then(|| self.kind.as_deref().unwrap_or("Gateway"))
    }

    /// Returns the kind as `kubectl` would take it.
    pub fn full_kind(&self) -> String {
        let kind = self.kind.as_deref().unwrap_or_default();
        match self.group.as_deref() {
            None | Some("") => kind.to_owned(),
            Some(group) => format!("{kind}.{group}"),
        }
    }
}
