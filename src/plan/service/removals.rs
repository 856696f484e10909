//! Backs off from a writer that keeps removing some of our fields from a Service, as operators do
//! that allow only their own annotations and finalizers. The Service is served all the same.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::rivals::{BACK_OFF, QUICK, ROUNDS};
use crate::model::text::join;
use crate::model::{
    ASSIGNED_IPS, CONDITION, PORTMAPS, Problem, Published, Reason, Service, StatusUpdate,
};

/// A field of ours that a Service can do without.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Finalizer,
    Assigned,
    Portmaps,
    Condition,
}

impl Field {
    const ALL: [Self; 4] = [Self::Finalizer, Self::Assigned, Self::Portmaps, Self::Condition];

    fn name(self) -> String {
        match self {
            Self::Finalizer => "the finalizer".to_owned(),
            Self::Assigned => format!("the annotation {ASSIGNED_IPS}"),
            Self::Portmaps => format!("the annotation {PORTMAPS}"),
            Self::Condition => format!("the condition {CONDITION}"),
        }
    }

    fn is_in(self, published: &Published) -> bool {
        match self {
            Self::Finalizer => published.finalizer,
            Self::Assigned => published.assigned.is_some(),
            Self::Portmaps => published.portmaps.is_some(),
            Self::Condition => published.condition.is_some(),
        }
    }

    fn is_added_by(self, update: &StatusUpdate) -> bool {
        self.is_in(&update.to) && !self.is_in(&update.from)
    }

    fn remove_from(self, published: &mut Published) {
        match self {
            Self::Finalizer => published.finalizer = false,
            Self::Assigned => published.assigned = None,
            Self::Portmaps => published.portmaps = None,
            Self::Condition => published.condition = None,
        }
    }
}

/// The fields that were put back on one Service, each time soon after the last.
struct Repairs {
    fields: BTreeSet<Field>,
    count: u32,
    last: Instant,
}

impl Repairs {
    fn is_given_up(&self) -> bool {
        self.count > ROUNDS
    }

    fn ends(&self) -> Instant {
        self.last + if self.is_given_up() { BACK_OFF } else { QUICK }
    }
}

/// The key is the Service's UID.
#[derive(Default)]
pub struct Removals(HashMap<String, Repairs>);

impl Removals {
    /// Forgets the Services whose UID `keep` turns down.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|uid, _| keep(uid));
    }

    /// Takes note of an update that the API server has accepted.
    pub fn wrote(&mut self, update: &StatusUpdate, now: Instant) {
        let added = Field::ALL.into_iter().filter(|field| field.is_added_by(update));
        let added: BTreeSet<Field> = added.collect();
        // An update that changes the addresses is a first one, or a matter for `Rivals`.
        if added.is_empty() || update.from.ingress != update.to.ingress {
            return;
        }
        // After a back-off there is one attempt, and the next back-off begins with it.
        let earlier = self.0.remove(&update.uid).filter(|earlier| {
            now < earlier.ends() + if earlier.is_given_up() { QUICK } else { Duration::ZERO }
        });
        let (mut fields, count) = earlier.map(|it| (it.fields, it.count)).unwrap_or_default();
        fields.extend(added);
        self.0.insert(update.uid.clone(), Repairs { fields, count: count + 1, last: now });
    }

    /// Takes the contested fields out of `update`, and returns until when they stay out.
    pub fn give_way(&self, update: &mut StatusUpdate, now: Instant) -> Option<Instant> {
        let repairs = self.0.get(&update.uid).filter(|it| it.is_given_up() && now < it.ends())?;
        for field in &repairs.fields {
            if field.is_added_by(update) {
                field.remove_from(&mut update.to);
            }
        }
        Some(repairs.ends())
    }

    /// Returns the Warning for a Service that is left without some of our fields.
    pub fn problem(&self, service: &Service) -> Option<Problem> {
        let repairs = self.0.get(&service.uid).filter(|it| it.is_given_up())?;
        repairs.fields.iter().any(|field| !field.is_in(&service.published)).then(|| {
            Reason::FieldsRemoved.because(format!(
                "another writer keeps removing {}, so kindlb tries again only every two minutes; \
                 the Service is still served; let that writer keep what it does not own",
                join(repairs.fields.iter().map(|field| field.name()), " and ")
            ))
        })
    }
}
