//! The writes that are due in a cluster: status updates and Events.

use std::sync::Arc;

use super::gateway::{Action, GatewayUpdate};
use super::{Ingress, OrdMap, Owner, OwnerKind, Problem, Published, Service};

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

    /// Returns the UID of its object, which tells it from an earlier object of the same name.
    pub fn uid(&self) -> Option<&str> {
        match self {
            Self::Status(update) => Some(&update.uid),
            Self::Gateway(update) => match &*update.action {
                Action::Status { meta, .. } => Some(&meta.uid),
                _ => None,
            },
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
