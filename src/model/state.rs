//! The one state that each Service, Gateway, route and Ingress has.
//!
//! A job turns its probes' answers into a `Health`. In `src/plan`, `service/port_health.rs` judges a
//! NodePort, `pod_health.rs` a pod, `paths.rs` an address whose backends answer, `gateway/health.rs` and
//! `publish/routes.rs` the routes, and `access/provisioning.rs` a slot. The publisher adds how carrying out
//! the plan has gone, and keeps the result for all that report it.

use serde::{Deserialize, Serialize};

use super::text::{join_first, shorten};
use super::{Condition, Problem, push_unique};

/// A message names this many causes, and counts the rest.
const CAUSES_SHOWN: usize = 3;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Every port or rule that has a backend answers, from this machine and from the kind network.
    Ready,
    /// It answers, but not for every port, rule, pod or client.
    Degraded,
    /// It has an address, and does not answer.
    Failing,
    /// It has no address, or has not been observed yet.
    #[default]
    Pending,
}

impl State {
    pub fn answers(self) -> bool {
        matches!(self, Self::Ready | Self::Degraded)
    }
}

/// The state of an object or of one of its parts, and why it is not ready.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Health {
    pub state: State,
    pub problems: Vec<Problem>,
}

impl Health {
    pub const READY: Self = Self { state: State::Ready, problems: Vec::new() };
    pub const UNOBSERVED: Self = Self { state: State::Pending, problems: Vec::new() };

    pub fn failing(problem: Problem) -> Self {
        Self { state: State::Failing, problems: vec![problem] }
    }

    pub fn pending(problem: Problem) -> Self {
        Self { state: State::Pending, problems: vec![problem] }
    }

    /// Describes something that answers, and is degraded if it has any problem.
    pub fn answering(problems: impl IntoIterator<Item = Problem>) -> Self {
        let problems = Vec::from_iter(problems);
        Self { state: if problems.is_empty() { State::Ready } else { State::Degraded }, problems }
    }

    /// Combines parts of which a client needs only one, such as rules. Returns `None` without any.
    pub fn of_parts(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        parts.into_iter().reduce(|all, part| {
            let state = match (all.state, part.state) {
                (State::Pending, _) | (_, State::Pending) => State::Pending,
                (one, other) if one == other => one,
                _ => State::Degraded,
            };
            all.merged(part, state)
        })
    }

    /// Combines two hops that a client must both pass. The first that fails hides what lies behind it.
    pub fn then(self, next: Self) -> Self {
        match (self.state, next.state) {
            (State::Failing, _) | (State::Pending, _) => self,
            (_, State::Failing | State::Pending) => next,
            (one, other) => self.merged(next, one.max(other)),
        }
    }

    fn merged(mut self, other: Self, state: State) -> Self {
        other.problems.into_iter().for_each(|problem| push_unique(&mut self.problems, problem));
        Self { state, problems: self.problems }
    }

    /// Says which part the problems are of, such as a rule.
    pub fn of(mut self, part: impl std::fmt::Display) -> Self {
        for problem in &mut self.problems {
            *problem = problem.reason.because(format!("{part}: {}", problem.message));
        }
        self
    }

    /// Returns all causes as one, with the first one's reason.
    pub fn problem(&self) -> Option<Problem> {
        let messages = self.problems.iter().map(|problem| &problem.message);
        let message = shorten(&join_first(CAUSES_SHOWN, messages, "; "), 900);
        Some(Problem { reason: self.problems.first()?.reason, message })
    }

    /// Returns `kindlb.dev/Reachable`, or `None` while there is nothing to say.
    pub fn condition(&self) -> Option<Condition> {
        match (self.state.answers(), self.problem()) {
            (true, None) => Some(Condition::reachable(super::ANSWERS.to_owned())),
            (true, Some(problem)) => {
                Some(Condition::reachable(format!("{}; {}", super::ANSWERS, problem.message)))
            }
            (false, problem) => problem.as_ref().map(Condition::from),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;
    use crate::model::Reason;

    fn health(state: State, cause: &str) -> Health {
        let problems = Vec::from_iter((state != Ready).then(|| Reason::NoAnswer.because(cause)));
        Health { state, problems }
    }

    #[test]
    fn parts_answer_if_one_does_and_hops_only_if_both_do() {
        for (one, other, as_parts, as_hops) in [
            (Ready, Ready, Ready, Ready),
            (Ready, Degraded, Degraded, Degraded),
            (Ready, Failing, Degraded, Failing),
            (Ready, Pending, Pending, Pending),
            (Degraded, Failing, Degraded, Failing),
            (Failing, Failing, Failing, Failing),
            (Failing, Pending, Pending, Failing),
        ] {
            let (one, other) = (health(one, "a"), health(other, "b"));
            assert_eq!(Health::of_parts([one.clone(), other.clone()]).unwrap().state, as_parts);
            assert_eq!(one.then(other).state, as_hops);
        }
    }

    #[test]
    fn a_hop_that_fails_is_the_only_cause_that_is_named() {
        let cause = |all: Health| all.problem().unwrap().message;
        assert_eq!(cause(health(Failing, "a").then(health(Failing, "b"))), "a");
        assert_eq!(cause(health(Degraded, "a").then(health(Failing, "b"))), "b");
        assert_eq!(cause(health(Degraded, "a").then(health(Degraded, "b"))), "a; b");
    }
}
