//! Decides when a Service's address may be published, and when the Service counts as reachable.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::port::{PortPlan, PortState};
use crate::model::text::join_first;
use crate::model::{ANSWERS, Health, Problem, Reason};
use crate::plan::deadlines::bring_forward;

/// Scripts wait for the address and then connect once, so the first status waits for an answer.
const FIRST_STATUS_WAIT: Duration = Duration::from_secs(2);
/// kube-proxy syncs at most once a second, and then needs time to do it.
const KUBE_PROXY_SYNC: Duration = Duration::from_millis(1500);
/// For this long after a change, one port or node that does not answer keeps the Service from being
/// reachable, because it is most likely just late. After that, what does answer is enough, and what does not has failed.
const STRAGGLER_WAIT: Duration = Duration::from_secs(5);
/// A TCP port that never answers must not keep the UDP ports closed for ever.
const SILENCE_WAIT: Duration = Duration::from_secs(10);

pub const SYNC_PENDING: &str = "kube-proxy has not had its sync period";
const PATHS_PENDING: &str =
    "its backends answer, and its address has not accepted a connection yet";

/// What planning a Service's frontends found out about them.
#[derive(Default)]
pub struct Findings<'a> {
    /// A problem that waiting will not fix.
    pub config_problem: Option<Problem>,
    /// What the Service has in place of a ready endpoint, if no port has one.
    pub no_endpoints: Option<Problem>,
    /// The Service's EndpointSlices or DNS answers have not arrived yet.
    pub endpoints_pending: bool,
    pub ports: Vec<PortPlan<'a>>,
    /// The first backend that does not accept connections although another one of its port does.
    pub straggler: Option<String>,
    /// Where to look if no port answers.
    pub advice: Option<&'static str>,
    /// Some connections fail while others work, as with one bad pod.
    pub partial_failures: Vec<Problem>,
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

impl Findings<'_> {
    /// Tells whether some port is known to work or, where none can be probed, is not known to fail.
    fn has_working_port(&self) -> bool {
        let states = || self.ports.iter().map(|port| &port.state);
        states().any(|state| *state == PortState::Open)
            || states().all(|state| matches!(state, PortState::Unchecked | PortState::NoEndpoint))
    }

    /// Names the ports that do not answer, each with what was observed.
    fn closed_ports(&self) -> Option<String> {
        let is_dual_stack =
            self.ports.windows(2).any(|pair| pair[0].front.family() != pair[1].front.family());
        let describe = |PortPlan { front, state, .. }: &PortPlan<'_>| {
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
            && (self.endpoints_pending || (self.no_endpoints.is_none() && awaits_nodes))
    }

    /// kube-proxy learns a VIP from the status, so that status cannot wait for the probes.
    fn must_announce(&self) -> bool {
        self.is_unannounced && !self.endpoints_pending && !self.has_failing_port()
    }

    fn has_failing_port(&self) -> bool {
        self.ports.iter().any(|port| matches!(port.state, PortState::Failing(_)))
    }

    /// Returns why the Service is not reachable, trying the most basic cause first.
    fn problem(&self, awaits_sync: bool, awaits_stragglers: bool) -> Option<Problem> {
        if let Some(problem) = self.config_problem.as_ref().or(self.no_endpoints.as_ref()) {
            return Some(problem.clone());
        }
        if let Some(unanswered) = self.unanswered()
            && (awaits_stragglers || !self.has_working_port())
        {
            if awaits_stragglers || !self.has_failing_port() {
                return Some(Reason::WaitingForNodes.because(unanswered));
            }
            let advice = self.advice.map(|advice| format!("; {advice}")).unwrap_or_default();
            return Some(Reason::NoAnswer.because(unanswered + &advice));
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
        let own = format!("{ANSWERS}{whom}{exception}");
        let partial_failures =
            self.partial_failures.iter().map(|problem| &problem.message).unique();
        join_first(3, [&own].into_iter().chain(partial_failures), "; ")
    }

    /// Returns what keeps a Service that is reachable from being ready.
    fn reservations(&self) -> Vec<Problem> {
        let closed = self
            .closed_ports()
            .map(|ports| Reason::NoAnswer.because(format!("no answer on {ports}")));
        let ranges = (!self.admits_this_machine)
            .then(|| Reason::MachineLeftOut.because("its source ranges leave this machine out"));
        closed
            .into_iter()
            .chain(self.partial_failures.iter().unique().cloned())
            .chain(ranges)
            .collect()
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
    fn next(previous: Option<Self>, findings: &Findings<'_>, now: Instant) -> Self {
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
    /// It is pending for a moment after a restart, while the condition stays as it was.
    pub health: Health,
    /// An address that is not yet in the status must stay out of it for now.
    pub hold_status: bool,
    /// When to judge again even if no input changes.
    pub expires: Option<Instant>,
    is_unannounced: bool,
    timers: Option<Timers>,
}

impl Readiness {
    pub fn is_because_of(&self, reason: Reason) -> bool {
        self.problem.as_ref().is_some_and(|problem| problem.reason == reason)
    }

    /// Tells whether kube-proxy has had its sync period since the address was published. A UDP or
    /// SCTP port also waits for the Service's TCP ports to answer.
    pub fn kube_proxy_knows(&mut self, port: &PortPlan<'_>, now: Instant) -> bool {
        let Some(timers) = self.timers.filter(|_| !self.is_unannounced) else { return false };
        let has_no_answer =
            self.is_because_of(Reason::WaitingForNodes) || self.is_because_of(Reason::NoAnswer);
        let awaits_tcp = !port.is_tcp() && has_no_answer;
        let silence = if awaits_tcp { SILENCE_WAIT } else { Duration::ZERO };
        !self.waits_for(timers.synced_at + silence, now)
    }

    /// Tells whether `due` is still to come, and if so has the Service judged again then.
    pub fn waits_for(&mut self, due: Instant, now: Instant) -> bool {
        if now < due {
            bring_forward(&mut self.expires, due);
        }
        now < due
    }

    /// Takes in whether clients get through to the ports whose backends answer.
    pub fn add_paths(&mut self, paths: Health, findings: &Findings<'_>, now: Instant) {
        if !self.health.state.answers() {
            return;
        }
        if paths == Health::UNOBSERVED {
            self.health = paths;
            // The answer takes a moment, for which a condition that is true already stays.
            if let Some(message) = &findings.published_message {
                self.message = message.clone();
            } else if let Some(timers) = self.timers {
                self.problem = Some(Reason::WaitingForNodes.because(PATHS_PENDING));
                self.hold_status |= self.waits_for(timers.first_seen + FIRST_STATUS_WAIT, now);
            }
            return;
        }
        let Some(problem) = paths.problem() else { return };
        if paths.state.answers() {
            self.message = format!("{}; {}", self.message, problem.message);
        } else {
            self.problem = Some(problem);
        }
        self.health = paths.then(std::mem::take(&mut self.health));
    }

    pub fn stop_timers(&mut self) {
        (self.timers, self.expires) = (None, None);
    }

    pub fn judge(findings: &Findings<'_>, previous: Option<&Self>, now: Instant) -> Self {
        let timers = Timers::next(previous.and_then(|previous| previous.timers), findings, now);
        let is_unannounced = findings.is_unannounced;
        let mut new = Self { is_unannounced, timers: Some(timers), ..Self::default() };
        let awaits_sync = findings.needs_sync_period && new.waits_for(timers.synced_at, now);
        let awaits_stragglers = (findings.has_working_port() || findings.has_failing_port())
            && new.waits_for(timers.stragglers_due, now);
        let awaits_first_status = findings.is_settling(awaits_sync)
            && new.waits_for(timers.first_seen + FIRST_STATUS_WAIT, now);

        new.hold_status = awaits_first_status && !findings.must_announce();
        // A restart leaves a reachable Service's condition alone until the first probes are in.
        if awaits_first_status && timers.was_reachable_before {
            new.message = findings.published_message.clone().unwrap_or_else(|| findings.message());
        } else {
            new.message = findings.message();
            new.problem = findings.problem(awaits_sync, awaits_stragglers);
            new.health = match new.problem.clone() {
                None => Health::answering(findings.reservations()),
                Some(problem) if problem.reason.is_expected() => Health::pending(problem),
                Some(problem) => Health::failing(problem),
            };
        }
        new
    }
}
