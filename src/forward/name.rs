//! The names of kernel objects. Names derived from an owner are a stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use derive_more::Display;

use crate::model::{Backend, Front, ObjectName, Owner, OwnerKind, is_name_character};

/// The owner kinds whose chains start with a prefix. kindlb's own chains start with their purpose.
const PREFIXES: [(OwnerKind, &str); 3] =
    [(OwnerKind::Service, "svc"), (OwnerKind::Gateway, "gw"), (OwnerKind::Ingress, "ing")];

/// Text that is safe as the name of a kernel object, in a netlink message and in `nft` syntax.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct Name(Arc<str>);

impl Name {
    /// Replaces every character that `nft` would not read as part of an identifier.
    pub fn new(text: &str) -> Self {
        Self(text.replace(|c| c != '/' && !is_name_character(c), "_").into())
    }

    /// Returns the name of a frontend's chain and of its connection counter, which is
    /// `KIND/CLUSTER/NAMESPACE/NAME/FAMILY/PROTOCOL/PORT`.
    pub fn of_frontend(owner: &Owner, front: &Front) -> Self {
        let (owner, family) = (owner.as_stored(), front.family().either("v4", "v6"));
        let port = format!("{family}/{}/{}", front.port.protocol, front.port.number);
        match PREFIXES.iter().find(|(kind, _)| *kind == owner.kind) {
            Some((_, prefix)) => {
                Self::new(&format!("{prefix}/{}/{}/{port}", owner.cluster, owner.object))
            }
            None => Self::new(&format!("{owner}/{port}")),
        }
    }

    /// Reads the owner back from a name that [`of_frontend`](Self::of_frontend) has made.
    pub(super) fn owner(&self) -> Option<Owner> {
        let stem = self.0.rsplitn(4, '/').nth(3)?;
        if let [first, cluster, namespace, name] = stem.split('/').collect::<Vec<_>>()[..]
            && let Some((kind, _)) = PREFIXES.into_iter().find(|(_, prefix)| *prefix == first)
        {
            return Some(Owner::new(kind, cluster, &ObjectName::new(namespace, name)));
        }
        Some(Owner::system(stem))
    }

    /// Returns a name for each of this frontend's backends, for its counter and its affinity set.
    pub fn of_backends(&self, backends: &[Backend]) -> Vec<Self> {
        let mut seen: BTreeMap<IpAddr, usize> = BTreeMap::new();
        let name = |backend: &Backend| match backend {
            Backend::Pod { id, .. } => self.child(format_args!("pod/{id:016x}")),
            // The name has no port in it, because that changes when passthrough takes over from a NodePort.
            Backend::Dnat(_) | Backend::Routed { .. } => {
                let hop = backend.next_hop();
                let nth = seen.entry(hop).and_modify(|nth| *nth += 1).or_default();
                self.child(format_args!("{hop}/{nth}"))
            }
        };
        backends.iter().map(name).collect()
    }

    /// Returns the counter of the connections that this frontend has sent to a backend.
    pub fn served(&self) -> Self {
        self.child("served")
    }

    /// Returns the counter of the connections for which this frontend had no backend.
    pub fn refused(&self) -> Self {
        self.child("refused")
    }

    /// Returns the counter of the attempts that this frontend's source ranges have stopped.
    pub fn denied(&self) -> Self {
        self.child("denied")
    }

    /// Returns the chain that has one part of this frontend's backends.
    pub fn part(&self, number: usize) -> Self {
        self.child(format_args!("part/{number}"))
    }

    pub fn child(&self, suffix: impl fmt::Display) -> Self {
        Self::new(&format!("{self}/{suffix}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Port;

    const FRONT: Front =
        Front { address: std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), port: Port::tcp(80) };

    #[test]
    fn a_service_has_the_name_that_the_first_release_gave_it() {
        let owner = Owner::service("kind", &ObjectName::new("default", "web"));
        assert_eq!(Name::of_frontend(&owner, &FRONT).as_str(), "svc/kind/default/web/v4/tcp/80");
    }

    #[test]
    fn every_kind_of_owner_is_read_back_from_its_name() {
        let long = ObjectName::new("default", &"n".repeat(253));
        let objects = PREFIXES.map(|(kind, _)| Owner::new(kind, "kind", &long));
        for owner in objects.into_iter().chain(["probe", "tun/kind/a/b"].map(Owner::system)) {
            assert_eq!(Name::of_frontend(&owner, &FRONT).owner(), Some(owner.as_stored()));
        }
    }
}
