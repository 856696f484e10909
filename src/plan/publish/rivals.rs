//! Gives way to another program that keeps undoing kindlb's writes to an object.
//!
//! It may be a second provider that overwrites a status, or an operator that allows only its own
//! annotations and finalizers. The object is served all the same.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use derive_more::Display;
use serde_json::Value;
use strum::{EnumIter, IntoEnumIterator};

use super::publication::Publication;
use crate::model::text::join;
use crate::model::{
    ASSIGNED_IPS, Action, CONDITION, FIELD_MANAGER, OwnerKind, PORTMAPS, Problem, Published,
    Reason, StatusUpdate, fingerprint,
};
use crate::plan::options::CLASS;

/// A person undoes a write once or twice. Whatever undoes this many, each within [`QUICK`], is a controller.
const ROUNDS: u32 = 3;
const QUICK: Duration = Duration::from_secs(10);
const BACK_OFF: Duration = Duration::from_secs(120);
/// Annotations of a Gateway that something keeps removing are put back only this often.
const ANNOTATION_PAUSE: Duration = Duration::from_secs(1);

/// Repeated writes of one field in quick succession, which mean that another writer undoes them.
#[derive(Clone, Copy, Default)]
struct Streak {
    writes: u32,
    /// A write before this time continues the streak.
    ends: Option<Instant>,
    paused_until: Option<Instant>,
}

impl Streak {
    fn is_running(&self, now: Instant) -> bool {
        self.ends.is_some_and(|ends| now < ends)
    }

    fn note_write(&mut self, now: Instant) {
        let writes = if self.is_running(now) { self.writes + 1 } else { 1 };
        *self = Self { writes, ends: Some(now + QUICK), paused_until: None };
    }

    fn is_too_long(&self) -> bool {
        self.writes > ROUNDS
    }

    fn pause(&mut self, now: Instant) {
        self.paused_until = Some(now + BACK_OFF);
    }

    /// Returns when the pause ends, if there is one.
    fn pause_after(&self, now: Instant) -> Option<Instant> {
        self.paused_until.filter(|until| now < *until)
    }
}

/// A field of ours that a Service can do without.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter)]
enum Field {
    #[display("the finalizer")]
    Finalizer,
    #[display("the annotation {ASSIGNED_IPS}")]
    Assigned,
    #[display("the annotation {PORTMAPS}")]
    Portmaps,
    #[display("the condition {CONDITION}")]
    Condition,
}

impl Field {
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

/// Recognises the providers that people run on kind by their field manager, and names them.
pub fn known_provider(kind: OwnerKind, manager: &str) -> Option<&'static str> {
    match (kind, manager) {
        (_, "cloud-provider-kind") => Some("cloud-provider-kind"),
        // Many programs have this name. Of those that write a Service's status, MetalLB is the usual one.
        (OwnerKind::Service, "controller") => {
            Some("a field manager named controller, as MetalLB's is,")
        }
        (OwnerKind::Service, _) if manager.to_ascii_lowercase().contains("metallb") => {
            Some("MetalLB")
        }
        _ => None,
    }
}

/// The contest for one Service or Ingress.
#[derive(Default)]
pub struct StatusContest {
    addresses: Streak,
    /// The resource version on which the addresses were last written.
    written_on: Option<String>,
    /// Names the provider to which kindlb has last given way.
    rival: Option<Problem>,
    fields: Streak,
    removed: BTreeSet<Field>,
}

impl StatusContest {
    /// Takes note of an update that the API server has accepted.
    pub fn wrote(&mut self, update: &StatusUpdate, now: Instant) {
        let changes_addresses = update.from.ingress != update.to.ingress;
        if !update.is_serving() || (changes_addresses && is_ours(update)) {
            (self.addresses, self.rival) = Default::default();
        }
        if changes_addresses && update.is_serving() {
            // A write after a pause or a quiet spell is a repair too, and so counts as the second.
            if self.addresses.writes > 0 && !self.addresses.is_running(now) {
                self.addresses.note_write(now);
            }
            self.addresses.note_write(now);
            (self.written_on, self.rival) = (update.version.clone(), None);
        }

        let added = Field::iter().filter(|field| field.is_added_by(update));
        if changes_addresses || added.clone().next().is_none() {
            return;
        }
        if !self.fields.is_running(now) {
            self.removed.clear();
        }
        self.removed.extend(added);
        self.fields.note_write(now);
        if self.fields.is_too_long() {
            self.fields.pause(now);
            // After the pause there is one attempt, and the next pause begins with it.
            self.fields.ends = Some(now + BACK_OFF + QUICK);
        }
    }

    /// Takes out of `update` whatever another writer would only undo again, and returns until when.
    /// `warnings` are those that stand for the object.
    pub fn give_way(
        &mut self,
        update: &mut StatusUpdate,
        warnings: &mut Vec<Problem>,
        now: Instant,
        out: &mut Publication,
    ) -> Option<Instant> {
        let overwrites = update.from.ingress != update.to.ingress && update.is_serving();
        if overwrites && !is_ours(update) && self.addresses.writes > 0 {
            self.look_for_rival(update, now, out);
            if let (Some(until), Some(rival)) = (self.addresses.pause_after(now), &self.rival) {
                // Only a Service has a condition in which to say so.
                let is_service = update.owner.kind == OwnerKind::Service;
                let condition = is_service.then(|| rival.into());
                warnings.extend((!is_service).then(|| rival.clone()));
                update.to = Published { condition, ..update.from.clone() };
                return Some(until);
            }
        }
        let until = self.fields.pause_after(now)?;
        for field in &self.removed {
            if field.is_added_by(update) {
                field.remove_from(&mut update.to);
            }
        }
        Some(until)
    }

    /// Names the provider whose address the status has, while kindlb stands back.
    pub fn rival(&self, now: Instant) -> Option<&Problem> {
        self.addresses.pause_after(now).and(self.rival.as_ref())
    }

    /// Begins a pause if the addresses that `update` would overwrite are another provider's.
    fn look_for_rival(&mut self, update: &StatusUpdate, now: Instant, out: &mut Publication) {
        let (kind, manager) = (update.owner.kind, update.status_writer.as_deref());
        let known = manager.and_then(|manager| known_provider(kind, manager));
        let is_persistent = self.addresses.is_too_long() && self.addresses.is_running(now);
        // Until the watch has brought our own write, nobody has answered it.
        let is_answer = self.written_on != update.version;
        if self.rival.is_none() && is_answer && (known.is_some() || is_persistent) {
            let remedy = match kind {
                OwnerKind::Service => {
                    format!("re-create the Service with `loadBalancerClass: {CLASS}`")
                }
                _ => format!("give the {kind} a class that only one of them serves"),
            };
            let rival = Reason::AnotherProvider.because(format!(
                "{} also writes this {kind}'s status, so kindlb is backing off; stop one of them, or {remedy}",
                known.or(manager).unwrap_or("another controller")
            ));
            out.warn(&update.owner, &update.uid, self.rival.insert(rival));
            self.addresses.pause(now);
        }
    }

    /// Returns the Warning for a Service that is left without some of our fields.
    pub fn removal_problem(&self, published: impl FnOnce() -> Published) -> Option<Problem> {
        let published = self.fields.is_too_long().then(published)?;
        self.removed.iter().any(|field| !field.is_in(&published)).then(|| {
            Reason::FieldsRemoved.because(format!(
                "another writer keeps removing {}, so kindlb tries again only every two minutes; \
                 the Service is still served; let that writer keep what it does not own",
                join(&self.removed, " and ")
            ))
        })
    }
}

fn is_ours(update: &StatusUpdate) -> bool {
    update.status_writer.as_deref() == Some(FIELD_MANAGER)
}

/// The contest for one object of Gateway API.
#[derive(Default)]
pub struct GatewayContest {
    status: Streak,
    /// The fingerprint of the status that was last written.
    written: u64,
    annotations_paused_until: Option<Instant>,
}

impl GatewayContest {
    /// Takes note of a write that the API server has accepted, and returns whether a pause begins.
    pub fn wrote(&mut self, action: &Action, now: Instant) -> bool {
        let Action::Status { status, meta, changes_status, .. } = action else { return false };
        if !changes_status {
            self.annotations_paused_until = Some(now + ANNOTATION_PAUSE);
            return false;
        }
        let written = fingerprint((&meta.uid, without_times(status)));
        if std::mem::replace(&mut self.written, written) != written {
            self.status = Streak::default();
        }
        self.status.note_write(now);
        if self.status.is_too_long() {
            self.status.pause(now);
        }
        self.status.is_too_long()
    }

    /// Returns until when the write must wait, if it must.
    pub fn pause_for(&self, action: &Action, now: Instant) -> Option<Instant> {
        let is_only_annotations = matches!(action, Action::Status { changes_status: false, .. });
        let for_annotations =
            self.annotations_paused_until.filter(|until| is_only_annotations && now < *until);
        self.status.pause_after(now).or(for_annotations)
    }

    /// Returns when it no longer has a bearing on any write.
    pub fn expiry(&self) -> Option<Instant> {
        self.status.ends.max(self.status.paused_until).max(self.annotations_paused_until)
    }
}

/// The times are left out, because they follow whatever the other controller has written.
fn without_times(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_times).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(key, _)| *key != "lastTransitionTime")
            .map(|(key, value)| (key.clone(), without_times(value)))
            .collect(),
        plain => plain.clone(),
    }
}
