//! Decides when a Service's address may be published, and when the Service counts as reachable.
//!
//! This is the second of three steps. [`port_health`](super::port_health) gives each port a
//! [`PortState`] from its probes. This file sums those up into one [`Readiness`], for the status.
//! [`stage`](super::stage) then uses both to decide which ports take new connections.

use std::time::{Duration, Instant};

use super::port_state::PortState;
use crate::model::text::join_first;
use crate::model::{ANSWERS, Front, Problem, Reason};
use crate::plan::deadlines::bring_forward;

/// Scripts wait for the address and then connect once, so the first status waits for an answer.
const FIRST_STATUS_WAIT: Duration = Duration::from_secs(2);
/// kube-proxy syncs at most once a second, and then needs time to do it.
const KUBE_PROXY_SYNC: Duration = Duration::from_millis(1500);
/// For this long after a change, one port or node that does not answer keeps the Service from being
/// reachable, because it is most likely just late. After that, what does answer is enough.
const STRAGGLER_WAIT: Duration = Duration::from_secs(5);
/// A TCP port that never answers must not keep the UDP ports closed for ever.
const SILENCE_WAIT: Duration = Duration::from_secs(10);

pub const SYNC_PENDING: &str = "kube-proxy has not had its sync period";

/// What planning a Service's frontends found out about them.
#[derive(Default)]
pub struct Findings {
    /// A problem that waiting will not fix.
    pub config_problem: Option<Problem>,
    pub has_ready_endpoint: bool,
    /// The Service's EndpointSlices or DNS answers have not arrived yet.
    pub endpoints_pending: bool,
    pub no_endpoints: NoEndpoints,
    pub ports: Vec<(Front, PortState)>,
    /// The first backend that does not accept connections although another one of its port does.
    pub straggler: Option<String>,
    pub admits_this_machine: bool,
    /// No probe can tell when kube-proxy has caught up.
    pub needs_sync_period: bool,
    /// This changes whenever kube-proxy has something new to program.
    pub fingerprint: u64,
    /// The condition's message, if the status already says that it is reachable as it is now.
    pub published_message: Option<String>,
    /// The address is a VIP, and the status from which kube-proxy learns it is not written yet.
    pub is_unannounced: bool,
}

/// What a Service has in place of a ready endpoint.
#[derive(Default)]
pub enum NoEndpoints {
    #[default]
    NoPod,
    NoSelector,
    NotReady(Vec<String>),
    NoneForThesePorts,
}

impl NoEndpoints {
    fn problem(&self) -> Problem {
        Reason::NoEndpoints.because(match self {
            Self::NoPod => "no endpoint is ready: the selector matches no running pod".to_owned(),
            Self::NoSelector => {
                "no endpoint is ready: it has no selector, no EndpointSlice has one for its ports, and no NodePort of it accepts connections"
                    .to_owned()
            }
            Self::NotReady(names) => {
                let verb = if names.len() == 1 { "is" } else { "are" };
                format!("no endpoint is ready: {} {verb} not ready", join_first(3, names, ", "))
            }
            Self::NoneForThesePorts => {
                "no endpoint is ready: its endpoints are terminating, or have none of its ports"
                    .to_owned()
            }
        })
    }
}

impl Findings {
    /// Tells whether some port is known to work or, where none can be probed, is not known to fail.
    fn has_working_port(&self) -> bool {
        let states = || self.ports.iter().map(|(_, state)| state);
        states().any(|state| *state == PortState::Open)
            || states().all(|state| matches!(state, PortState::Unchecked | PortState::NoEndpoint))
    }

    /// Names the ports that do not answer, each with what was observed.
    fn closed_ports(&self) -> Option<String> {
        let is_dual_stack =
            self.ports.windows(2).any(|pair| pair[0].0.family() != pair[1].0.family());
        let describe = |(front, state): &(Front, PortState)| {
            let cause = state.why_closed()?;
            let family = if is_dual_stack { format!("{} ", front.family()) } else { String::new() };
            Some(format!("{family}port {} ({cause})", front.port))
        };
        Some(join_first(4, self.ports.iter().filter_map(describe), ", "))
            .filter(|text| !text.is_empty())
    }

    /// Names the ports that do not answer, or else one backend that does not.
    fn unanswered(&self) -> Option<String> {
        let ports = self.closed_ports().map(|ports| format!("no answer on {ports}"));
        ports.or_else(|| self.straggler.clone())
    }

    /// Tells whether the verdict is likely to change in a moment, without anyone's help.
    fn is_settling(&self, awaits_sync: bool) -> bool {
        let awaits_nodes = awaits_sync || self.is_unannounced || self.unanswered().is_some();
        self.config_problem.is_none()
            && (self.endpoints_pending || (self.has_ready_endpoint && awaits_nodes))
    }

    /// kube-proxy learns a VIP from the status, so that status cannot wait for the probes.
    fn must_announce(&self) -> bool {
        let is_failing = self.ports.iter().any(|(_, state)| matches!(state, PortState::Failing(_)));
        self.is_unannounced && !self.endpoints_pending && !is_failing
    }

    /// Returns why the Service is not reachable, trying the most basic cause first.
    fn problem(&self, awaits_sync: bool, awaits_stragglers: bool) -> Option<Problem> {
        if let Some(problem) = &self.config_problem {
            return Some(problem.clone());
        }
        if !self.has_ready_endpoint {
            return Some(self.no_endpoints.problem());
        }
        if let Some(unanswered) = self.unanswered()
            && (awaits_stragglers || !self.has_working_port())
        {
            return Some(Reason::WaitingForNodes.because(unanswered));
        }
        (awaits_sync || self.is_unannounced).then(|| Reason::WaitingForNodes.because(SYNC_PENDING))
    }

    /// Returns the message for a Service that is reachable.
    fn message(&self) -> String {
        let whom = if self.admits_this_machine {
            ""
        } else {
            " only its source ranges, which leave this machine out"
        };
        let exception =
            self.closed_ports().map(|ports| format!(", except on {ports}")).unwrap_or_default();
        format!("{ANSWERS}{whom}{exception}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    first_seen: Instant,
    fingerprint: u64,
    synced_at: Instant,
    stragglers_due: Instant,
    /// An earlier process found the Service reachable, and nothing has changed since.
    was_reachable_before: bool,
}

impl Timers {
    /// The waits for kube-proxy and for stragglers start again whenever the fingerprint changes.
    fn next(previous: Option<Self>, findings: &Findings, now: Instant) -> Self {
        let fresh = Self {
            first_seen: now,
            fingerprint: findings.fingerprint,
            synced_at: now + KUBE_PROXY_SYNC,
            stragglers_due: now + STRAGGLER_WAIT,
            was_reachable_before: false,
        };
        let mut timers = match previous {
            Some(timers) if timers.fingerprint == findings.fingerprint => timers,
            Some(timers) => Self { first_seen: timers.first_seen, ..fresh },
            None if findings.published_message.is_some() => {
                Self { synced_at: now, stragglers_due: now, was_reachable_before: true, ..fresh }
            }
            None => fresh,
        };
        // Once every backend has answered, one that fails later is no straggler.
        if findings.unanswered().is_none() {
            timers.stragglers_due = timers.stragglers_due.min(now);
        }
        timers
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readiness {
    /// Why the Service is not reachable.
    pub problem: Option<Problem>,
    /// The condition's message if the Service is reachable.
    pub message: String,
    /// An address that is not yet in the status must stay out of it for now.
    pub hold_status: bool,
    /// When to judge again even if no input changes.
    pub expires: Option<Instant>,
    timers: Option<Timers>,
}

impl Readiness {
    /// Tells whether kube-proxy has had the time to learn of the Service as it is.
    pub fn kube_proxy_has_had_time(&mut self, now: Instant) -> bool {
        self.is_past_sync(Duration::ZERO, now)
    }

    /// Tells whether kube-proxy has had its sync period, and the Service's TCP ports answer.
    pub fn kube_proxy_has_caught_up(&mut self, now: Instant) -> bool {
        let is_silent =
            self.problem.as_ref().is_some_and(|problem| problem.reason == Reason::WaitingForNodes);
        self.is_past_sync(if is_silent { SILENCE_WAIT } else { Duration::ZERO }, now)
    }

    /// Tells whether the sync was at least `by` ago. If it was not, notes when to ask again.
    fn is_past_sync(&mut self, by: Duration, now: Instant) -> bool {
        let Some(timers) = self.timers else { return false };
        let due = timers.synced_at + by;
        if now < due {
            self.expire_by(due);
        }
        now >= due
    }

    pub fn expire_by(&mut self, due: Instant) {
        bring_forward(&mut self.expires, due);
    }

    pub fn stop_timers(&mut self) {
        (self.timers, self.expires) = (None, None);
    }

    pub fn with_problem(problem: Option<Problem>) -> Self {
        Self { problem, ..Self::default() }
    }

    pub fn judge(findings: Findings, previous: Option<&Self>, now: Instant) -> Self {
        let timers = Timers::next(previous.and_then(|previous| previous.timers), &findings, now);

        // Each wait is its deadline for as long as it applies.
        let wait =
            |applies: bool, deadline: Instant| (applies && now < deadline).then_some(deadline);
        let sync_wait = wait(findings.needs_sync_period, timers.synced_at);
        let straggler_wait = wait(findings.has_working_port(), timers.stragglers_due);
        let first_status_wait =
            wait(findings.is_settling(sync_wait.is_some()), timers.first_seen + FIRST_STATUS_WAIT);

        // A restart leaves a reachable Service's condition alone until the first probes are in.
        let keeps_condition = first_status_wait.is_some() && timers.was_reachable_before;
        let kept_message = findings.published_message.clone().filter(|_| keeps_condition);
        let problem = findings.problem(sync_wait.is_some(), straggler_wait.is_some());
        Self {
            problem: problem.filter(|_| !keeps_condition),
            message: kept_message.unwrap_or_else(|| findings.message()),
            hold_status: first_status_wait.is_some() && !findings.must_announce(),
            expires: [sync_wait, straggler_wait, first_status_wait].into_iter().flatten().min(),
            timers: Some(timers),
        }
    }
}
