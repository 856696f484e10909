//! Says once, in the log and in an Event, that an object's state has changed.

use std::time::{Duration, Instant};

use super::publication::{Notice, Publication};
use crate::model::{ANSWERS, Event, EventKind, Health, Problem, Reason, State};

/// The parts of an app are applied in any order, so what has never answered is not reported at once.
const FIRST_GRACE: Duration = Duration::from_secs(5);
/// The probes of one app reach their verdicts within this time of each other.
const SETTLING: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct StateJournal {
    has_answered: bool,
    /// When the news is to be reported.
    due: Option<Instant>,
    /// The trouble that was reported last, while it stands.
    told: Option<Box<Health>>,
}

/// What a line and an Event are about.
pub struct Subject<'a> {
    pub name: &'a dyn Fn() -> String,
    pub event: &'a dyn Fn(&Problem) -> Event,
    /// The Warnings that it has already.
    pub warnings: &'a [Problem],
}

/// The pods that are not ready come and go, and make no news.
fn is_same(one: &Problem, other: &Problem) -> bool {
    one == other || (one.reason == Reason::NoEndpoints && other.reason == Reason::NoEndpoints)
}

impl StateJournal {
    /// Returns when to be called again even if nothing happens.
    pub fn note(
        &mut self,
        health: &Health,
        subject: &Subject<'_>,
        now: Instant,
        out: &mut Publication,
    ) -> Option<Instant> {
        let mut trouble = health.clone();
        trouble.problems.retain(|problem| !problem.reason.is_expected());
        if trouble.problems.is_empty() {
            self.due = None;
            if health.state.answers() {
                self.has_answered = true;
                self.told.take().inspect(|told| say_recovered(told, health.state, subject, out));
            }
            return None;
        }
        let is_warned = |problem: &Problem| {
            subject.warnings.iter().any(|warning| warning.reason == problem.reason)
        };
        // While one more part is being observed, the others' trouble is no news.
        let is_passing = trouble.state == State::Pending;
        let told = self.told.as_ref().filter(|told| is_passing || told.state == trouble.state);
        let is_told = |new: &Problem| {
            told.iter().flat_map(|told| &told.problems).any(|old| is_same(old, new))
        };
        let mut news = trouble.clone();
        news.problems.retain(|problem| !is_warned(problem) && !is_told(problem));
        if let Some(news) = news.problem() {
            let is_first = !self.has_answered && self.told.is_none();
            let due = *self.due.get_or_insert(now + if is_first { FIRST_GRACE } else { SETTLING });
            if now < due {
                return Some(due);
            }
            self.say(trouble.state, &news, subject, out);
        } else if is_passing && told.is_some() {
            self.due = None;
            return None;
        }
        (self.told, self.due) = (Some(Box::new(trouble.clone())), None);
        self.has_answered |= trouble.state.answers();
        None
    }

    fn say(&self, state: State, news: &Problem, subject: &Subject<'_>, out: &mut Publication) {
        let (name, line) = ((subject.name)(), format!("{state}: {}", news.message));
        // Images take a while to pull.
        if news.reason == Reason::NoEndpoints && !self.has_answered {
            return out.note_state(name, Notice::Info(line));
        }
        out.note_state(name, Notice::Warning(line));
        out.events.push((subject.event)(news));
    }
}

/// The end of a wait for an address has a line of its own.
fn say_recovered(told: &Health, state: State, subject: &Subject<'_>, out: &mut Publication) {
    if told.state == State::Pending {
        return;
    }
    out.note_state((subject.name)(), Notice::Info(state.to_string()));
    let (kind, reason, message) = (EventKind::Normal, "Reachable".to_owned(), ANSWERS.to_owned());
    out.events.push(Event { kind, reason, message, ..(subject.event)(&told.problems[0]) });
}
