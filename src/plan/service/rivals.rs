//! Backs off from a Service or an Ingress whose status another provider writes too.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::model::{FIELD_MANAGER, OwnerKind, Problem, Reason, StatusUpdate};
use crate::plan::CLASS;

/// A person overwrites a status once or twice. Something that undoes this many of our repairs, each
/// within [`QUICK`], is a controller.
pub const ROUNDS: u32 = 3;
pub const QUICK: Duration = Duration::from_secs(10);
pub const BACK_OFF: Duration = Duration::from_secs(120);

/// The key is the object's UID.
#[derive(Default)]
pub struct Rivals(HashMap<String, Contest>);

enum Contest {
    /// `replaced` is the resource version that the last write was made on.
    Writing {
        last_write: Instant,
        replaced: Option<String>,
        repairs: u32,
    },
    BackingOff {
        until: Instant,
        problem: Problem,
    },
}

pub enum Verdict<'a> {
    Write,
    /// The other provider's status stays, and only the condition is ours.
    BackOff {
        until: Instant,
        problem: &'a Problem,
        is_new: bool,
    },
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

impl Rivals {
    /// Forgets the Services whose UID `keep` turns down.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|uid, _| keep(uid));
    }
    /// Takes note of an update that the API server has accepted.
    pub fn wrote(&mut self, update: &StatusUpdate, now: Instant) {
        if !update.is_serving() {
            self.0.remove(&update.uid);
        } else if update.from.ingress != update.to.ingress {
            let is_repair = update.status_writer.as_deref() != Some(FIELD_MANAGER);
            let repairs = match self.0.get(&update.uid).filter(|_| is_repair) {
                Some(Contest::Writing { last_write, repairs, .. }) if now < *last_write + QUICK => {
                    repairs + 1
                }
                Some(_) => 1,
                None => 0,
            };
            self.0.insert(
                update.uid.clone(),
                Contest::Writing { last_write: now, replaced: update.version.clone(), repairs },
            );
        }
    }

    /// Decides whether an update may undo what somebody else has written.
    pub fn judge(&mut self, update: &StatusUpdate, now: Instant) -> Verdict<'_> {
        let overwrites = update.from.ingress != update.to.ingress && update.is_serving();
        let rival = update.status_writer.as_deref().unwrap_or("another controller");
        let contest = self.0.get_mut(&update.uid).filter(|_| overwrites && rival != FIELD_MANAGER);
        let Some(contest) = contest else { return Verdict::Write };

        let is_new = match contest {
            // The watch has not brought our own write yet, so nobody has answered it.
            Contest::Writing { replaced, .. } if *replaced == update.version => false,
            Contest::Writing { last_write, repairs, .. } => {
                known_provider(update.owner.kind, rival).is_some()
                    || (*repairs >= ROUNDS && now < *last_write + QUICK)
            }
            Contest::BackingOff { .. } => false,
        };
        if is_new {
            let kind = update.owner.kind;
            let remedy = match kind {
                OwnerKind::Service => {
                    format!("re-create the Service with `loadBalancerClass: {CLASS}`")
                }
                _ => format!("give the {kind} a class that only one of them serves"),
            };
            let problem = Reason::AnotherProvider.because(format!(
                "{} also writes this {kind}'s status, so kindlb is backing off; stop one of them, or {remedy}",
                known_provider(update.owner.kind, rival).unwrap_or(rival)
            ));
            *contest = Contest::BackingOff { until: now + BACK_OFF, problem };
        }
        match contest {
            Contest::BackingOff { until, problem } if now < *until => {
                Verdict::BackOff { until: *until, problem, is_new }
            }
            Contest::BackingOff { .. } | Contest::Writing { .. } => Verdict::Write,
        }
    }
}
