//! Limits the relays' sessions, and records which relay has recently hit a limit.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::os;
use crate::task::{Shared, Wake};

/// Keeps one busy port from using up the budget and this machine's ephemeral ports.
pub const UDP_SESSIONS_PER_PORT: usize = 8192;
/// A relay that hovers at a limit is reported once, not for each client.
const REPORT_WINDOW: Duration = Duration::from_secs(60);

/// The descriptors that all relays may hold together. The rest stay free for the daemon itself.
#[derive(Clone)]
pub struct Budget {
    descriptors: Arc<Semaphore>,
    pub udp_sessions_per_port: usize,
    /// Signalled when a relay starts refusing clients.
    wake: Wake,
}

impl Budget {
    /// A TCP session takes two descriptors, and a UDP session one.
    const MAX_DESCRIPTORS: usize = 65_536;

    pub fn for_this_process(wake: Wake) -> Self {
        let limit = os::raise_descriptor_limit();
        Self::of((limit - (limit / 2).min(512)).min(Self::MAX_DESCRIPTORS), wake)
    }

    pub fn of(descriptors: usize, wake: Wake) -> Self {
        Self {
            descriptors: Arc::new(Semaphore::new(descriptors)),
            udp_sessions_per_port: UDP_SESSIONS_PER_PORT,
            wake,
        }
    }

    /// Records no refusal and wakes nobody, so a listener that cannot open waits for its next retry.
    pub(super) fn take(&self, descriptors: u32) -> Option<OwnedSemaphorePermit> {
        self.descriptors.clone().try_acquire_many_owned(descriptors).ok()
    }

    pub(super) fn account(&self) -> Account {
        Account { budget: self.clone(), last_refusal: Shared::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Descriptors,
    UdpSessions,
}

/// One relay's use of the budget.
#[derive(Clone)]
pub(super) struct Account {
    budget: Budget,
    last_refusal: Shared<Option<(Limit, Instant)>>,
}

impl Account {
    pub fn take(&self, descriptors: u32) -> Option<OwnedSemaphorePermit> {
        let permit = self.budget.take(descriptors);
        if permit.is_none() {
            self.refuse(Limit::Descriptors);
        }
        permit
    }

    pub fn take_udp_session(&self, open_sessions: usize) -> Option<OwnedSemaphorePermit> {
        if open_sessions >= self.budget.udp_sessions_per_port {
            self.refuse(Limit::UdpSessions);
            return None;
        }
        self.take(1)
    }

    pub fn limit_reached(&self) -> Option<Limit> {
        let (limit, time) = (*self.last_refusal.lock())?;
        (time.elapsed() < REPORT_WINDOW).then_some(limit)
    }

    /// Keeps the first limit while refusals continue, so that the Events do not alternate between two.
    fn refuse(&self, limit: Limit) {
        let ongoing = self.limit_reached();
        *self.last_refusal.lock() = Some((ongoing.unwrap_or(limit), Instant::now()));
        if ongoing.is_none() {
            self.budget.wake.now();
        }
    }
}
