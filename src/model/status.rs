//! What kindlb writes into a cluster: its fields on a Service or an Ingress, and Events.

use std::net::IpAddr;
use std::sync::Arc;

use super::gateway::GatewayUpdate;
use super::{Ingress, OrdMap, Owner, OwnerKind, Port, Problem, Reason, Service};

pub const ASSIGNED_IPS: &str = "kindlb.dev/assigned-ips";
pub const PORTMAPS: &str = "kindlb.dev/portmaps";
pub const CONDITION: &str = "kindlb.dev/Reachable";
/// The message of the condition when there is nothing more to say.
pub const ANSWERS: &str = "the address answers";
/// The API server records this name beside each field that kindlb writes.
pub const FIELD_MANAGER: &str = "kindlb";

/// Every field of a Service that is ours, as it is or as it should be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Published {
    pub ingress: Vec<StatusAddress>,
    pub finalizer: bool,
    pub assigned: Option<String>,
    pub portmaps: Option<String>,
    pub condition: Option<Condition>,
}

impl Published {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ingress.iter().filter_map(|ingress| ingress.address)
    }

    /// Returns `None` if there is no address, or the API server is too old to keep the field.
    pub fn ip_mode(&self) -> Option<IpMode> {
        self.ingress.first()?.ip_mode
    }

    pub fn is_reachable(&self) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.reachable)
    }

    /// Returns the condition if it is false.
    pub fn obstacle(&self) -> Option<&Condition> {
        self.condition.as_ref().filter(|condition| !condition.reachable)
    }

    /// Tells whether kindlb has backed off because another provider writes the status too.
    pub fn is_contested(&self) -> bool {
        self.obstacle().is_some_and(|found| found.reason == Reason::AnotherProvider.to_string())
    }
}

/// One entry of `status.loadBalancer.ingress`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StatusAddress {
    /// This is `None` for another provider's host name.
    pub address: Option<IpAddr>,
    /// This is `None` where the API server is too old to keep the field.
    pub ip_mode: Option<IpMode>,
    pub ports: Vec<Port>,
}

/// What a status tells kube-proxy about an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IpMode {
    /// Packets arrive with another destination, so kube-proxy ignores the address.
    Proxy,
    /// Packets arrive addressed to it, so kube-proxy must learn it first.
    Vip,
}

/// The condition `kindlb.dev/Reachable`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    pub reachable: bool,
    pub reason: String,
    pub message: String,
}

impl From<&Problem> for Condition {
    fn from(problem: &Problem) -> Self {
        Self {
            reachable: false,
            reason: problem.reason.to_string(),
            message: problem.message.clone(),
        }
    }
}

/// A write that is due on one object.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    Status(Arc<StatusUpdate>),
    Gateway(GatewayUpdate),
}

/// All writes that are due in one cluster, by their [subject](Update::subject).
pub type Updates = OrdMap<Arc<str>, Update>;

impl Update {
    /// Returns what tells its object from all others in the cluster.
    pub fn subject(&self) -> Arc<str> {
        match self {
            Self::Status(update) => format!("{} {}", update.owner.kind, update.owner.object).into(),
            Self::Gateway(update) => update.subject.clone(),
        }
    }

    /// Returns the resource version that it was planned for. It is sent once for each version.
    pub fn version(&self) -> Option<&str> {
        match self {
            Self::Status(update) => update.version.as_deref(),
            Self::Gateway(update) => Some(&update.version),
        }
    }
}

/// A change to our fields on one Service or Ingress.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusUpdate {
    pub owner: Owner,
    pub uid: String,
    /// The resource version that `to` was planned for. If the object has changed since, the write
    /// fails, and the change leads to a new plan.
    pub version: Option<String>,
    pub from: Published,
    pub to: Published,
    /// The field manager that wrote the addresses in `from`.
    pub status_writer: Option<String>,
}

impl StatusUpdate {
    pub fn new(owner: Owner, service: &Service, to: Published) -> Self {
        Self {
            owner,
            uid: service.uid.clone(),
            version: Some(service.version.clone()),
            from: service.published.clone(),
            to,
            status_writer: service.status_writer.clone(),
        }
    }

    pub fn of_ingress(owner: Owner, ingress: &Ingress, to: Published) -> Self {
        Self {
            owner,
            uid: ingress.uid.clone(),
            version: Some(ingress.version.clone()),
            from: ingress.published.clone(),
            to,
            status_writer: ingress.status_writer.clone(),
        }
    }

    /// Tells whether the object is kindlb's afterwards. Otherwise the update takes things back.
    pub fn is_serving(&self) -> bool {
        match self.owner.kind {
            OwnerKind::Ingress => self.to.assigned.is_some(),
            OwnerKind::Service | OwnerKind::Gateway | OwnerKind::System => {
                self.to.condition.is_some()
            }
        }
    }
}

/// A Kubernetes Event on an owner's object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub owner: Owner,
    pub uid: String,
    pub kind: EventKind,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Normal,
    Warning,
}

impl Event {
    pub fn normal(owner: &Owner, uid: &str, reason: &str, message: &str) -> Self {
        Self {
            owner: owner.clone(),
            uid: uid.to_owned(),
            kind: EventKind::Normal,
            reason: reason.to_owned(),
            message: message.to_owned(),
        }
    }

    pub fn warning(owner: &Owner, uid: &str, problem: &Problem) -> Self {
        let normal = Self::normal(owner, uid, &problem.reason.to_string(), &problem.message);
        Self { kind: EventKind::Warning, ..normal }
    }
}
