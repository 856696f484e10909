//! When a Service's address may be published, and when it counts as reachable.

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
    /// Something only a person can fix.
    pub blocker: Option<Problem>,
    pub has_ready_endpoint: bool,
    /// Its slices or its DNS answers are on their way.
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
    /// It is a VIP, which kube-proxy learns from the status, and that is not written yet.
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
            let fault = state.fault()?;
            let family = if is_dual_stack { format!("{} ", front.family()) } else { String::new() };
            Some(format!("{family}port {} ({fault})", front.port))
        };
        Some(join_first(4, self.ports.iter().filter_map(describe), ", "))
            .filter(|text| !text.is_empty())
    }

    /// Returns the message for a Service that is reachable.
    fn message(&self, closed: Option<&str>) -> String {
        let whom = if self.admits_this_machine {
            ""
        } else {
            " only its source ranges, which leave this machine out"
        };
        let exception = closed.map(|ports| format!(", except on {ports}")).unwrap_or_default();
        format!("{ANSWERS}{whom}{exception}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    first_seen: Instant,
    fingerprint: u64,
    synced_at: Instant,
    stragglers_due: Instant,
    /// An earlier process found it reachable, and nothing has changed since.
    was_reachable_before: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readiness {
    /// Why it is not reachable.
    pub obstacle: Option<Problem>,
    /// The condition's message if there is no obstacle.
    pub message: String,
    /// An address that is not yet in the status must stay out of it for now.
    pub hold_status: bool,
    /// When the passing of time alone changes the above.
    pub expires: Option<Instant>,
    timers: Option<Timers>,
}

impl Readiness {
    /// Tells whether kube-proxy has had the time to learn of the Service as it is.
    pub fn kube_proxy_has_had_time(&mut self, now: Instant) -> bool {
        self.is_past_sync(Duration::ZERO, now)
    }

    /// Tells whether kube-proxy has had that time, and the Service's TCP ports bear it out.
    pub fn kube_proxy_has_caught_up(&mut self, now: Instant) -> bool {
        let is_silent = self
            .obstacle
            .as_ref()
            .is_some_and(|obstacle| obstacle.reason == Reason::WaitingForNodes);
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

    pub fn blocked(obstacle: Option<Problem>) -> Self {
        Self { obstacle, ..Self::default() }
    }

    pub fn judge(findings: Findings, previous: Option<&Self>, now: Instant) -> Self {
        let fingerprint = findings.fingerprint;
        let fresh = Timers {
            first_seen: now,
            fingerprint,
            synced_at: now + KUBE_PROXY_SYNC,
            stragglers_due: now + STRAGGLER_WAIT,
            was_reachable_before: false,
        };
        let mut timers = match previous.and_then(|previous| previous.timers) {
            Some(timers) if timers.fingerprint == fingerprint => timers,
            Some(timers) => Timers { first_seen: timers.first_seen, ..fresh },
            None if findings.published_message.is_some() => {
                Timers { synced_at: now, stragglers_due: now, was_reachable_before: true, ..fresh }
            }
            None => fresh,
        };
        let first_status_due = timers.first_seen + FIRST_STATUS_WAIT;
        let syncing = findings.needs_sync_period && now < timers.synced_at;
        let closed = findings.closed_ports();
        let mut message = findings.message(closed.as_deref());
        let is_working = findings.has_working_port();
        let shortfall = closed.map(|ports| format!("no answer on {ports}")).or(findings.straggler);
        if shortfall.is_none() {
            // Whatever fails after all has answered is not late.
            timers.stragglers_due = timers.stragglers_due.min(now);
        }
        let awaits_stragglers = is_working && shortfall.is_some() && now < timers.stragglers_due;
        let is_unsettled = shortfall.is_some();
        let silent =
            shortfall.filter(|_| findings.has_ready_endpoint && (awaits_stragglers || !is_working));

        // kube-proxy learns a VIP from the status, so that does not wait for the probes.
        let is_failing =
            findings.ports.iter().any(|(_, state)| matches!(state, PortState::Failing(_)));
        let awaits_status = findings.is_unannounced && !findings.endpoints_pending && !is_failing;
        let is_early = syncing || findings.is_unannounced;
        let waiting = silent.or_else(|| is_early.then(|| SYNC_PENDING.to_owned()));
        let is_transient = findings.blocker.is_none()
            && now < first_status_due
            && (findings.endpoints_pending
                || (findings.has_ready_endpoint && (waiting.is_some() || is_unsettled)));
        let obstacle = match findings.blocker {
            Some(blocker) => Some(blocker),
            None if is_transient && timers.was_reachable_before => {
                message = findings.published_message.unwrap_or(message);
                None
            }
            None if !findings.has_ready_endpoint => Some(findings.no_endpoints.problem()),
            None => waiting.map(|what| Reason::WaitingForNodes.because(what)),
        };
        let deadlines = [
            is_transient.then_some(first_status_due),
            syncing.then_some(timers.synced_at),
            awaits_stragglers.then_some(timers.stragglers_due),
        ];
        Self {
            obstacle,
            message,
            hold_status: is_transient && !awaits_status,
            expires: deadlines.into_iter().flatten().min(),
            timers: Some(timers),
        }
    }
}
