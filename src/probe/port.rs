//! Keeps finding out whether one TCP port accepts connections.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::check::Check;
use super::pacer::{Host, Pacer};
use super::prober::Prober;
use crate::model::{Cadence, ProbeResult, fingerprint};
use crate::task::{Shared, sleep_until};

/// Confirming a timeout takes 2.7 s, so a failed node is removed within 10 s.
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
/// kube-proxy usually needs a second to follow a change, and longer on a busy machine.
const AFTER_A_CHANGE: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(5)];
/// A NodePort picks a pod at random, so several attempts keep one bad pod from failing the node.
const CONFIRMATIONS: u32 = 8;
/// For a port that has failed intermittently, as when only a leader pod listens.
const CONFIRMATIONS_IF_FLAKY: u32 = 48;
/// The confirmations are spread over this time.
const CONFIRMATION_TIME: Duration = Duration::from_millis(1200);
/// A port that is open answers long before this, and then needs no confirmation.
const FIRST_VERDICT_DELAY: Duration = Duration::from_millis(50);
/// A node on this machine accepts a connection in microseconds.
const HEDGED_TIMEOUT: Duration = Duration::from_millis(5);

struct PortWatch<'a> {
    target: SocketAddr,
    prober: &'a Prober,
    pacer: &'a Pacer,
    host: Arc<Host>,
    cadence: watch::Receiver<Cadence>,
    /// A success has directly followed a failure.
    is_flaky: Shared<bool>,
    /// The failure that was last reported.
    failure: Shared<Option<ProbeResult>>,
}

/// The port counts as up once it has accepted `times` connections in a row.
pub async fn watch(
    target: SocketAddr,
    times: u8,
    prober: &Prober,
    pacer: &Pacer,
    cadence: watch::Receiver<Cadence>,
    report: impl Fn(ProbeResult),
) {
    let (host, is_flaky, failure) = (pacer.host(target.ip()), Shared::default(), Shared::default());
    let mut port = PortWatch { target, prober, pacer, host, cadence, is_flaky, failure };
    loop {
        tokio::select! {
            biased;
            () = port.until_it_accepts(times, &report) => {}
            never = port.first_verdict(&report) => match never {},
        }
        pacer.succeeded();
        report(ProbeResult::Up);
        let failure = port.until_it_fails().await;
        *port.failure.lock() = Some(failure);
        report(failure);
    }
}

impl PortWatch<'_> {
    async fn until_it_accepts(&self, times: u8, report: &impl Fn(ProbeResult)) {
        let mut cadence = self.cadence.clone();
        let (mut since, mut accepted, mut contrary) = (Instant::now(), 0, 0);
        while accepted < times {
            let outcome = self.hedged_attempt(since).await;
            if outcome == Some(ProbeResult::Up) {
                accepted += 1;
                continue;
            }
            accepted = 0;
            if let (Some(new), Some(reported)) = (outcome, self.failure.lock().as_mut()) {
                // A node rate-limits its ICMP errors, so a few timeouts between refusals change nothing.
                contrary = if new == *reported { 0 } else { contrary + 1 };
                if contrary >= CONFIRMATIONS {
                    *reported = new;
                    report(new);
                }
            }
            tokio::select! {
                () = self.pacer.retry(since, self.round()) => {}
                Ok(()) = cadence.changed() => since = Instant::now(),
            }
        }
    }

    /// Reports a port that has never accepted a connection. A new port is refused until kube-proxy's
    /// next sync, which usually comes before the confirmations are over.
    async fn first_verdict(&self, report: &impl Fn(ProbeResult)) -> Infallible {
        sleep(FIRST_VERDICT_DELAY).await;
        while self.failure.lock().is_none() {
            let permit = self.pacer.first_verdicts.acquire().await;
            let failure = self.confirmed_failure().await;
            *self.failure.lock() = failure.inspect(|failure| report(*failure));
            drop(permit);
            sleep(self.round()).await;
        }
        std::future::pending().await
    }

    async fn until_it_fails(&mut self) -> ProbeResult {
        // Ports that were new together are spread over the round.
        let first = Duration::from_secs(1 + fingerprint(self.target) % self.round().as_secs());
        let mut regular = self.next_attempt(first);
        let mut extra: BTreeSet<Instant> = BTreeSet::new();
        loop {
            tokio::select! {
                () = sleep_until(extra.first().copied()) => drop(extra.pop_first()),
                () = sleep_until(Some(regular)) => {}
                () = self.host.alarm.waiters.notified() => {}
                Ok(()) = self.cadence.changed() => {
                    extra.extend(AFTER_A_CHANGE.map(|pause| self.pacer.tick_near(pause)));
                    continue;
                }
            }
            if let Some(failure) = self.confirmed_failure().await {
                return failure;
            }
            if regular <= Instant::now() {
                regular = self.next_attempt(self.round());
            }
        }
    }

    fn round(&self) -> Duration {
        self.pacer.round(self.prober).max(SHORTEST_ROUND)
    }

    fn next_attempt(&self, pause: Duration) -> Instant {
        self.pacer.tick_near(match *self.cadence.borrow() {
            Cadence::EverySecond => pause,
            Cadence::Paced { shortest_pause, .. } => pause.max(shortest_pause),
        })
    }

    /// Returns `None` as soon as one attempt is accepted, or could not be made.
    async fn confirmed_failure(&self) -> Option<ProbeResult> {
        // If the whole node is timing out, one more timeout is enough.
        let is_silent = || *self.host.is_silent.lock();
        if is_silent() && self.attempt().await? == ProbeResult::Down && is_silent() {
            return Some(ProbeResult::Down);
        }
        let count = if *self.is_flaky.lock() { CONFIRMATIONS_IF_FLAKY } else { CONFIRMATIONS };
        let staggered = |number: u32| async move {
            if number > 0 {
                sleep(CONFIRMATION_TIME * number / count).await;
            }
            (number, self.attempt().await)
        };
        let mut attempts: FuturesUnordered<_> = (0..count).map(staggered).collect();
        let mut failure = ProbeResult::Down;
        while let Some((number, outcome)) = attempts.next().await {
            match outcome? {
                ProbeResult::Up => {
                    *self.is_flaky.lock() |= number > 0;
                    return None;
                }
                ProbeResult::Refused => failure = ProbeResult::Refused,
                ProbeResult::Down => {}
            }
        }
        if failure == ProbeResult::Down {
            self.host.mark_silent();
        }
        Some(failure)
    }

    /// Races extra attempts against the first: a node rate-limits its ICMP errors, and TCP would wait a
    /// second before it retransmits.
    async fn hedged_attempt(&self, since: Instant) -> Option<ProbeResult> {
        let hedged = async {
            loop {
                self.pacer.retry(since, self.round()).await;
                let attempt = self.prober.check(Check::Connect, self.target);
                if timeout(HEDGED_TIMEOUT, attempt).await == Ok(Some(ProbeResult::Up)) {
                    return Some(ProbeResult::Up);
                }
            }
        };
        tokio::select! {
            biased;
            outcome = self.attempt() => outcome,
            accepted = hedged, if self.prober.is_local() => accepted,
        }
    }

    async fn attempt(&self) -> Option<ProbeResult> {
        let _permit = self.pacer.attempts.acquire().await;
        let outcome = self.prober.check(Check::Connect, self.target).await;
        if matches!(outcome, Some(ProbeResult::Up | ProbeResult::Refused)) {
            *self.host.is_silent.lock() = false;
        }
        outcome
    }
}
