//! Whether a request is sent again.

use std::time::Duration;

use http::{Method, StatusCode};

/// A pod can die before its endpoint is removed. An unsent request tries this many other endpoints.
const OTHER_ENDPOINTS: usize = 2;

#[derive(Clone, Debug)]
pub struct Retry {
    pub codes: Vec<u16>,
    /// The number of retries, not counting the first attempt.
    pub attempts: u32,
    pub backoff: Duration,
    /// With these, nothing else is retried. Without, each failure is if that does no harm.
    pub conditions: Option<RetryConditions>,
}

/// What nginx's `proxy_next_upstream` names, beside statuses.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetryConditions {
    pub on_error: bool,
    pub on_timeout: bool,
    /// A request that is not idempotent is repeated even if the backend has got it.
    pub non_idempotent: bool,
    /// No retry begins later than this after the first attempt.
    pub within: Option<Duration>,
}

impl Retry {
    fn applies(&self, outcome: Outcome, is_idempotent: bool) -> bool {
        let conditions = self.conditions;
        // The backend may have acted on a request that it has got.
        let may_repeat = is_idempotent || conditions.is_some_and(|given| given.non_idempotent);
        let on_error = conditions.is_none_or(|given| given.on_error);
        let on_timeout = conditions.is_none_or(|given| given.on_timeout);
        match outcome {
            Outcome::Answered(status) => {
                self.codes.contains(&status.as_u16()) && (may_repeat || conditions.is_none())
            }
            Outcome::NotSent | Outcome::Declined => on_error,
            Outcome::NotConnectedInTime => on_timeout,
            Outcome::Broken => on_error && may_repeat,
            Outcome::TimedOut => on_timeout && may_repeat,
        }
    }
}

/// How one attempt has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered(StatusCode),
    /// There was no connection, so the backend has seen nothing of the request.
    NotSent,
    /// Not sent, because the rule's connect timeout expired.
    NotConnectedInTime,
    /// An HTTP/2 backend did not process the request: REFUSED_STREAM, or a graceful GOAWAY.
    Declined,
    /// The connection ended without a response, as when it races with the backend's idle timeout.
    Broken,
    TimedOut,
}

/// The attempts that one request has left.
pub struct Attempts<'a> {
    rule: Option<&'a Retry>,
    by_rule: u32,
    after_no_connection: usize,
    after_declined: usize,
    after_break: usize,
    is_idempotent: bool,
}

impl<'a> Attempts<'a> {
    pub fn new(rule: Option<&'a Retry>, method: &Method, endpoints: usize) -> Self {
        // A rule's attempts are the most that there may be, so it replaces kindlb's own retries.
        let is_enabled = rule.is_none();
        let others = if is_enabled { OTHER_ENDPOINTS } else { 0 };
        Self {
            rule,
            by_rule: rule.map_or(0, |retry| retry.attempts),
            after_no_connection: others.min(endpoints.saturating_sub(1)),
            after_declined: others,
            after_break: usize::from(is_enabled && method.is_idempotent()),
            is_idempotent: method.is_idempotent(),
        }
    }

    /// Tells whether a body that has been sent may be needed again.
    pub fn may_replay(&self) -> bool {
        self.by_rule > 0 || self.after_break > 0
    }

    /// Returns how long to wait before the next attempt, if there is to be one.
    pub fn next(&mut self, outcome: Outcome) -> Option<Duration> {
        let harmless = match outcome {
            Outcome::NotSent | Outcome::NotConnectedInTime => &mut self.after_no_connection,
            Outcome::Declined => &mut self.after_declined,
            Outcome::Broken => &mut self.after_break,
            Outcome::Answered(_) | Outcome::TimedOut => &mut 0,
        };
        if *harmless > 0 {
            *harmless -= 1;
            return Some(Duration::ZERO);
        }
        let retry = self.rule.filter(|retry| retry.applies(outcome, self.is_idempotent))?;
        self.by_rule = self.by_rule.checked_sub(1)?;
        Some(retry.backoff)
    }
}
