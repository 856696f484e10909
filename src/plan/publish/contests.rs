//! Backs off from an object of Gateway API whose status another controller keeps changing back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Notice, Publication};
use crate::model::fingerprint;
use crate::model::gateway::{Action, GatewayUpdate};
use crate::plan::service::rivals::{BACK_OFF, QUICK, ROUNDS};

/// Annotations that something keeps removing are put back only this often.
const ANNOTATION_PAUSE: Duration = Duration::from_secs(1);

/// Each key is an update's subject.
#[derive(Default)]
pub struct Contests {
    statuses: HashMap<Arc<str>, Repeats>,
    /// When only the annotations were last written.
    annotations: HashMap<Arc<str>, Instant>,
}

/// The same status has been written so many times in a row, which only its undoing can cause.
struct Repeats {
    status: u64,
    count: u32,
    last: Instant,
    is_reported: bool,
}

impl Repeats {
    fn is_given_up(&self) -> bool {
        self.count > ROUNDS
    }

    fn ends(&self) -> Instant {
        self.last + if self.is_given_up() { BACK_OFF } else { QUICK }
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

impl Contests {
    /// Takes note of an update that the API server has accepted.
    pub fn wrote(&mut self, update: &GatewayUpdate, now: Instant) {
        let Action::Status { status, meta, changes_status, .. } = &*update.action else { return };
        if !changes_status {
            self.annotations.insert(update.subject.clone(), now);
            return;
        }
        let status = fingerprint((&meta.uid, without_times(status)));
        let earlier =
            self.statuses.get(&update.subject).filter(|it| it.status == status && now < it.ends());
        let count = earlier.map_or(1, |it| it.count + 1);
        self.statuses.insert(
            update.subject.clone(),
            Repeats { status, count, last: now, is_reported: false },
        );
    }

    /// Takes the contested objects out of `out`.
    pub fn give_way(&mut self, cluster: &str, now: Instant, out: &mut Publication) {
        self.annotations.retain(|_, last| now < *last + ANNOTATION_PAUSE);
        for (subject, last) in &self.annotations {
            out.gateway_updates.retain(|update| {
                update.subject != *subject
                    || !matches!(*update.action, Action::Status { changes_status: false, .. })
            });
            out.publish_again(*last + ANNOTATION_PAUSE);
        }
        self.statuses.retain(|_, repeats| now < repeats.ends());
        for (subject, repeats) in self.statuses.iter_mut().filter(|(_, it)| it.is_given_up()) {
            out.gateway_updates.retain(|update| update.subject != *subject);
            out.publish_again(repeats.ends());
            if !std::mem::replace(&mut repeats.is_reported, true) {
                out.notices.push(Notice::Warning(format!(
                    "cluster {cluster}: another controller keeps rewriting the status of the {subject}, so kindlb \
                     stands back for two minutes; if cloud-provider-kind is still running, stop it"
                )));
            }
        }
    }
}
