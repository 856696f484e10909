//! The writes that are due in a cluster: status updates and Events.

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_more::Display;
use serde_json::Value;

use super::gateway::{ApiKind, Meta};
use super::{Ingress, ObjectName, OrdMap, Owner, OwnerKind, Problem, Published, Service};

/// A write that is due on one object.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    /// This names the object for people, and tells it from all others in its cluster.
    pub subject: Arc<str>,
    /// The update is made once for each value of this.
    pub version: Arc<str>,
    pub action: Arc<Action>,
}

/// All writes that are due in one cluster, by their subject.
pub type Updates = OrdMap<Arc<str>, Update>;

/// All but the first are for Gateway API.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Publish(Box<StatusUpdate>),
    /// A `lastTransitionTime` that is null gets the time of the write.
    Status {
        meta: Meta,
        status: Value,
        annotations: BTreeMap<&'static str, Option<String>>,
        /// Otherwise only the annotations need the write.
        changes_status: bool,
    },
    CreateClass {
        name: &'static str,
        controller: &'static str,
    },
    /// These are the Service and the EndpointSlices that give a Gateway a name.
    Apply(Vec<Value>),
    Delete {
        service: ObjectName,
        slices: [String; 2],
    },
}

impl Update {
    pub fn new(subject: String, version: &str, action: Action) -> Self {
        Self { subject: subject.into(), version: version.into(), action: action.into() }
    }

    /// Returns the UID of its object, which tells it from an earlier object of the same name.
    pub fn uid(&self) -> Option<&str> {
        match &*self.action {
            Action::Publish(update) => Some(&update.uid),
            Action::Status { meta, .. } => Some(&meta.uid),
            _ => None,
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

    /// Stands for an object on which there is nothing to write.
    pub fn none(owner: Owner, uid: &str) -> Self {
        let (from, to) = Default::default();
        Self { owner, uid: uid.to_owned(), version: None, from, to, status_writer: None }
    }

    /// Returns the write, unless there is nothing to change.
    pub fn into_update(self) -> Option<Update> {
        if self.from == self.to {
            return None;
        }
        let subject = format!("{} {}", self.owner.kind, self.owner.object);
        let version = self.version.clone().unwrap_or_default();
        Some(Update::new(subject, &version, Action::Publish(self.into())))
    }

    /// Tells whether the object is kindlb's afterwards. Otherwise the update takes things back.
    pub fn is_serving(&self) -> bool {
        match self.owner.kind {
            OwnerKind::Ingress => self.to.assigned.is_some(),
            _ => self.to.condition.is_some(),
        }
    }
}

/// A Kubernetes Event on an owner's object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub owner: Owner,
    /// The Event is on a route of this kind and API version, which has the owner's name.
    pub route: Option<(ApiKind, &'static str)>,
    pub uid: String,
    pub kind: EventKind,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum EventKind {
    Normal,
    Warning,
}

impl Event {
    pub fn normal(owner: &Owner, uid: &str, reason: &str, message: &str) -> Self {
        Self {
            owner: owner.clone(),
            route: None,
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
