//! Who an address, a frontend or a listener belongs to.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use derive_more::Display;
use sha2::{Digest, Sha256};

/// The longest name that kind allows for a cluster.
pub const LONGEST_CLUSTER_NAME: usize = 50;
/// The longest name of a namespace or a Service. Other kinds may have 253 characters.
const LONGEST_LABEL: usize = 63;
/// No Kubernetes name has an underscore.
const ALL: &str = "_";
/// The purpose of the frontends that lead pods to the DNS server.
pub const DNS_PURPOSE: &str = "dns";

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display, strum::EnumString,
)]
pub enum OwnerKind {
    #[default]
    Service,
    Gateway,
    Ingress,
    /// kindlb itself, for a frontend that belongs to no object in a cluster.
    System,
}

impl OwnerKind {
    /// Tells whether the proxy may serve ports of such an owner.
    pub fn uses_proxy(self) -> bool {
        matches!(self, Self::Gateway | Self::Ingress)
    }
}

/// The name of an object within its cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{namespace}/{name}")]
pub struct ObjectName {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub kind: OwnerKind,
    pub cluster: Arc<str>,
    pub object: ObjectName,
}

impl Owner {
    pub fn new(kind: OwnerKind, cluster: &str, object: &ObjectName) -> Self {
        Self { kind, cluster: cluster.into(), object: object.clone() }
    }

    pub fn service(cluster: &str, object: &ObjectName) -> Self {
        Self::new(OwnerKind::Service, cluster, object)
    }

    /// A cluster's Ingresses share one balancer. Its owner has a name that no Ingress can have.
    pub fn of_all_ingresses(cluster: &str) -> Self {
        Self::new(OwnerKind::Ingress, cluster, &ObjectName::new(ALL, ALL))
    }

    /// Returns the least owner of a kind, at which that kind begins in a sorted map.
    pub fn first_of(kind: OwnerKind) -> Self {
        Self::new(kind, "", &ObjectName::default())
    }

    /// Returns the owner of the balancer that serves this object.
    pub fn of_balancer(&self) -> Self {
        match self.kind {
            OwnerKind::Ingress => Self::of_all_ingresses(&self.cluster),
            OwnerKind::Service | OwnerKind::Gateway | OwnerKind::System => self.clone(),
        }
    }

    /// Returns its name in the log. An Ingress is often named after its Service, so it has its kind in front.
    pub fn log_name(&self) -> String {
        match self.kind {
            OwnerKind::Service | OwnerKind::System => self.to_string(),
            kind => format!("{}/{self}", kind.to_string().to_ascii_lowercase()),
        }
    }

    /// `purpose` says what kindlb has the frontend for, such as `probe`.
    pub fn system(purpose: &str) -> Self {
        Self::new(OwnerKind::System, "", &ObjectName::new("", purpose))
    }

    /// Returns the owner as a kernel records it. The kernel limits a name to 255 bytes, so a part
    /// that is long or has odd characters is replaced by its beginning and a hash. Every Service
    /// stays as it is, and so does an owner that has been through this function before.
    pub fn as_stored(&self) -> Self {
        if self.kind == OwnerKind::System {
            return self.clone();
        }
        Self {
            kind: self.kind,
            cluster: bounded(&self.cluster, LONGEST_CLUSTER_NAME),
            object: ObjectName {
                namespace: bounded(&self.object.namespace, LONGEST_LABEL),
                name: bounded(&self.object.name, LONGEST_LABEL),
            },
        }
    }
}

/// An owner is written `CLUSTER/NAMESPACE/NAME`.
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            OwnerKind::System => f.write_str(&self.object.name),
            OwnerKind::Ingress if &*self.object.name == ALL => {
                write!(f, "{}/ingresses", self.cluster)
            }
            OwnerKind::Service | OwnerKind::Gateway | OwnerKind::Ingress => {
                write!(f, "{}/{}", self.cluster, self.object)
            }
        }
    }
}

/// Tells whether a character may stand in one part of a kernel object's name.
pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// Hashes text to a number that is the same in every release, because addresses and stored names
/// are derived from it.
pub fn stable_hash(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// Hashes a value, to tell later in the same process whether it has changed.
pub fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn bounded(part: &Arc<str>, limit: usize) -> Arc<str> {
    if part.len() <= limit && part.chars().all(is_name_character) {
        return part.clone();
    }
    // No Kubernetes name has an underscore, so the result cannot be another object's real name.
    let suffix = format!("_{:016x}", stable_hash(part));
    let kept = part.chars().filter(|character| is_name_character(*character));
    (kept.take(limit - suffix.len()).collect::<String>() + &suffix).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gateway(name: &str) -> Owner {
        Owner::new(OwnerKind::Gateway, "kind", &ObjectName::new("default", name))
    }

    #[test]
    fn the_longest_service_is_stored_under_its_own_name() {
        let longest = ObjectName::new(&"n".repeat(63), &"s".repeat(63));
        let owner = Owner::service(&"c".repeat(50), &longest);
        assert_eq!(owner.as_stored(), owner);
    }

    #[test]
    fn long_names_that_differ_only_at_the_end_are_shortened_once_and_stay_apart() {
        let [one, other] = ["1", "2"].map(|end| gateway(&("g".repeat(252) + end)).as_stored());
        assert_eq!(one.object.name.len(), 63);
        assert_ne!(one, other);
        assert_eq!(one.as_stored(), one);
    }
}
