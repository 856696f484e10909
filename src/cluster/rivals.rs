//! Backs off from a Service whose status another provider writes too.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::events::{Event, Queue};
use super::{Write, patch};
use crate::plan::{Problem, Published, Reason};

/// A person overwrites a status once or twice. Something that undoes this many of our repairs, each
/// within [`QUICK`], is a controller.
const ROUNDS: u32 = 3;
const QUICK: Duration = Duration::from_secs(10);
const TRUCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Rivals(HashMap<String, Contest>);

struct Contest {
    last_write: Instant,
    repairs: u32,
    truce: Option<(Instant, Problem)>,
}

/// The providers that people run on kind, by their field manager.
pub fn known_provider(manager: &str) -> Option<&'static str> {
    match manager {
        "cloud-provider-kind" => Some("cloud-provider-kind"),
        _ if manager == "controller" || manager.to_ascii_lowercase().contains("metallb") => {
            Some("MetalLB")
        }
        _ => None,
    }
}

impl Rivals {
    pub fn wrote(&mut self, write: &Write) {
        let now = Instant::now();
        if write.to.condition.is_none() {
            self.0.remove(&write.uid);
        } else if write.from.ingress != write.to.ingress {
            let is_repair = write.status_writer.as_deref() != Some(patch::MANAGER);
            let repairs = match self.0.get(&write.uid).filter(|_| is_repair) {
                Some(contest) if now < contest.last_write + QUICK => contest.repairs + 1,
                Some(_) => 1,
                None => 0,
            };
            self.0.insert(write.uid.clone(), Contest { last_write: now, repairs, truce: None });
        }
    }

    /// The write to make instead, and when that may change.
    pub fn temper(
        &mut self,
        write: &Write,
        cluster: &str,
        events: &Queue,
    ) -> (Write, Option<Instant>) {
        let overwritten = write.from.ingress != write.to.ingress && write.to.condition.is_some();
        let rival = write.status_writer.as_deref().unwrap_or("another controller");
        let contest = self.0.get_mut(&write.uid).filter(|_| overwritten && rival != patch::MANAGER);
        let Some(contest) = contest else { return (write.clone(), None) };

        let now = Instant::now();
        let keeps_answering = contest.repairs >= ROUNDS && now < contest.last_write + QUICK;
        if contest.truce.is_none() && (known_provider(rival).is_some() || keeps_answering) {
            let problem = Reason::AnotherProvider.because(format!(
                "{} also writes this Service's status, so kindlb is backing off; stop one of them, \
                 or re-create the Service with `loadBalancerClass: kindlb.dev/lb`",
                known_provider(rival).unwrap_or(rival)
            ));
            tracing::warn!("{cluster}/{}: {}", write.name, problem.message);
            events.push(Event::warning(&write.name, &write.uid, &problem));
            contest.truce = Some((now + TRUCE, problem));
        }
        match &contest.truce {
            Some((ends, problem)) if now < *ends => {
                let to = Published { condition: Some(problem.into()), ..write.from.clone() };
                (Write { to, ..write.clone() }, Some(*ends))
            }
            _ => (write.clone(), None),
        }
    }
}
