//! Ingresses and their classes, reduced to what planning needs.

use std::sync::Arc;

use derive_more::Display;
use itertools::Itertools;

use super::{FIELD_MANAGER, ObjectName, OrdMap, Published};

/// Every annotation of ingress-nginx has this in front.
pub const NGINX_PREFIX: &str = "nginx.ingress.kubernetes.io/";

/// Returns the name in a key that has ingress-nginx's prefix, or a misspelling of that.
pub fn nginx_annotation(key: &str) -> Option<&str> {
    let (prefix, name) = key.split_inclusive('/').collect_tuple()?;
    (prefix == NGINX_PREFIX || strsim::damerau_levenshtein(prefix, NGINX_PREFIX) <= 2)
        .then_some(name)
}

/// Each table is `None` until its kind has been listed.
#[derive(Clone, Debug, Default)]
pub struct IngressObjects {
    pub ingresses: Option<OrdMap<ObjectName, Arc<Ingress>>>,
    pub classes: Option<IngressClasses>,
    /// Tells of each namespace whether it is being deleted.
    pub deleting_namespaces: OrdMap<String, bool>,
}

/// Maps the name of each IngressClass to its `spec.controller`.
pub type IngressClasses = OrdMap<String, String>;

impl IngressObjects {
    pub fn all(&self) -> impl Iterator<Item = (&ObjectName, &Arc<Ingress>)> {
        self.ingresses.iter().flatten()
    }

    pub fn get(&self, name: &ObjectName) -> Option<&Arc<Ingress>> {
        self.ingresses.as_ref()?.get(name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ingress {
    pub uid: String,
    pub version: String,
    /// The time of its creation, in seconds since the epoch.
    pub created: i64,
    pub deleting: bool,
    /// This comes from the field, or else from the older annotation.
    pub class: Option<String>,
    /// Only ingress-nginx's, other controllers' guards and [those that kindlb reads](super::is_read_annotation)
    /// are kept, with their keys in lower case and in order. A map's first node would take 0.5 kB.
    pub annotations: Vec<(String, String)>,
    pub rules: Vec<IngressRule>,
    pub default_backend: Option<IngressBackend>,
    pub tls: Vec<IngressTls>,
    /// An Ingress has no finalizer of ours, and no condition.
    pub published: Published,
    /// The field manager that last wrote the addresses in the status.
    pub status_writer: Option<String>,
}

impl Ingress {
    /// Returns its identity and all that its author has written, without what controllers write.
    pub fn spec(&self) -> impl PartialEq {
        (&self.uid, &self.class, &self.annotations, &self.rules, &self.default_backend, &self.tls)
    }

    /// Tells whether the addresses in its status are kindlb's.
    pub fn has_our_status(&self) -> bool {
        self.status_writer.as_deref() == Some(FIELD_MANAGER)
    }

    pub fn has_foreign_address(&self) -> bool {
        !self.published.ingress.is_empty() && !self.has_our_status()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IngressRule {
    /// This is empty for any host.
    pub host: String,
    pub paths: Vec<IngressPath>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IngressPath {
    pub path: String,
    pub kind: PathType,
    pub backend: IngressBackend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathType {
    Exact,
    Prefix,
    ImplementationSpecific,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IngressBackend {
    Service {
        name: String,
        port: PortReference,
    },
    /// This is an object of another kind, written `KIND NAME`.
    Resource(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Display)]
pub enum PortReference {
    Number(u16),
    Name(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IngressTls {
    pub hosts: Vec<String>,
    pub secret: Option<String>,
}
