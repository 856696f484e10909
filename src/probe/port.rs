//! Keeps finding out whether one TCP port accepts connections.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::check::{Check, TIMEOUT};
use super::pacer::{Group, GroupKey, Pacer};
use super::prober::Prober;
use crate::model::{Cadence, ProbeResult, Turn, Vantage, fingerprint};
use crate::task::{Shared, sleep_until};

/// kube-proxy usually needs a second to follow a change, and longer on a busy machine.
const AFTER_A_CHANGE: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(5)];
/// A NodePort picks a pod at random, so several attempts keep one bad pod from failing the node.
const CONFIRMATIONS: u32 = 8;
/// For a port that has failed intermittently, as when only a leader pod listens.
const CONFIRMATIONS_IF_FLAKY: u32 = 48;
/// A front picks a node at random. With one of two dead and not yet left out, eight would all fail once in 256 times.
const CONFIRMATIONS_OF_PATH: u32 = 20;
/// The confirmations are spread over this time.
const CONFIRMATION_TIME: Duration = Duration::from_millis(1200);
/// A port that is open answers long before this, and then needs no confirmation.
const FIRST_VERDICT_DELAY: Duration = Duration::from_millis(50);
/// Confirming a timeout takes less. A probe that hangs on the engine must not keep an owner pending.
const FIRST_PATH_TIMEOUT: Duration = Duration::from_secs(6);
/// So many successes in a row show that a port has stopped losing connections, also where only one
/// pod of fifty was bad.
const CLEAN_RUN: u32 = 400;
/// A node on this machine accepts a connection in microseconds.
const HEDGED_TIMEOUT: Duration = Duration::from_millis(5);

pub struct PortWatch<'a> {
    target: SocketAddr,
    prober: &'a Prober,
    pacer: &'a Pacer,
    /// The probes of the same host, or for a client's path those from the same place.
    group: Arc<Group>,
    team: Option<Arc<Group>>,
    is_path: bool,
    cadence: watch::Receiver<Cadence>,
    /// A success has directly followed a failure.
    is_flaky: Shared<bool>,
    /// The failure that was last reported.
    failure: Shared<Option<ProbeResult>>,
}

impl<'a> PortWatch<'a> {
    pub fn new(
        target: SocketAddr,
        path_from: Option<Vantage>,
        prober: &'a Prober,
        pacer: &'a Pacer,
        cadence: watch::Receiver<Cadence>,
    ) -> Self {
        let group = pacer.group(path_from.map_or(GroupKey::Host(target.ip()), GroupKey::Paths));
        let (is_path, is_flaky, failure) =
            (path_from.is_some(), Shared::default(), Shared::default());
        Self { target, prober, pacer, group, team: None, is_path, cadence, is_flaky, failure }
    }

    pub async fn watch(&mut self, report: &impl Fn(ProbeResult)) {
        loop {
            self.report_success(report).await;
            self.report_failure(report).await;
        }
    }

    /// Reports its first verdict at once. A tunnel is not tried then, because it may not listen yet, which
    /// the tunnel says itself.
    pub async fn watch_path(&mut self, from: Vantage, report: &impl Fn(ProbeResult)) {
        let first = match from {
            Vantage::Tunnel => None,
            _ => timeout(FIRST_PATH_TIMEOUT, Box::pin(self.verdict())).await.unwrap_or_default(),
        };
        if let Some(failure @ (ProbeResult::Down | ProbeResult::Refused)) = first {
            *self.failure.lock() = Some(failure);
            report(failure);
        } else {
            report(ProbeResult::Up);
            self.report_failure(report).await;
        }
        self.watch(report).await;
    }

    /// Reports each failure, and starts counting again. No attempt is hedged: the extra one would go
    /// to another node, and hide the one that is silent.
    pub async fn until_accepted_in_a_row(&self, times: usize, report: &impl Fn(ProbeResult)) {
        let (since, mut accepted) = (Instant::now(), 0);
        while accepted < times {
            match self.attempt().await {
                Some(ProbeResult::Up) => accepted += 1,
                outcome => {
                    accepted = 0;
                    outcome.into_iter().for_each(report);
                    self.pause_after_failure(since).await;
                }
            }
        }
        report(ProbeResult::Up);
    }

    /// Boxed, because most ports spend most of their time waiting for their next turn.
    async fn report_success(&self, report: &impl Fn(ProbeResult)) {
        Box::pin(async {
            tokio::select! {
                biased;
                () = self.until_it_accepts(report) => {}
                never = self.first_verdict(report) => match never {},
            }
        })
        .await;
        self.pacer.succeeded();
        report(ProbeResult::Up);
    }

    async fn report_failure(&mut self, report: &impl Fn(ProbeResult)) {
        let failure = self.until_it_fails(report).await;
        *self.failure.lock() = Some(failure);
        report(failure);
    }

    async fn until_it_accepts(&self, report: &impl Fn(ProbeResult)) {
        let mut cadence = self.cadence.clone();
        let (mut since, mut contrary) = (Instant::now(), 0);
        loop {
            let outcome = self.hedged_attempt(since).await;
            if outcome == Some(ProbeResult::Up) {
                return;
            }
            if let (Some(new), Some(reported)) = (outcome, self.failure.lock().as_mut()) {
                // A node rate-limits its ICMP errors, so a few timeouts between refusals change nothing.
                contrary = if new == *reported { 0 } else { contrary + 1 };
                if contrary >= CONFIRMATIONS {
                    *reported = new;
                    report(new);
                }
            }
            tokio::select! {
                () = self.pause_after_failure(since) => {}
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
            let is_failure = |found: &_| matches!(found, ProbeResult::Down | ProbeResult::Refused);
            let failure = self.verdict().await.filter(is_failure);
            *self.failure.lock() = failure.inspect(|failure| report(*failure));
            drop(permit);
            sleep(self.round()).await;
        }
        std::future::pending().await
    }

    async fn until_it_fails(&mut self, report: &impl Fn(ProbeResult)) -> ProbeResult {
        let mut is_lossy = false;
        let mut regular = self.next_turn();
        let mut extra: BTreeSet<Instant> = BTreeSet::new();
        loop {
            let team = self.cadence.borrow().team();
            self.team = team.map(|team| self.pacer.group(GroupKey::Team(team)));
            let team = self.team.as_ref().unwrap_or(&self.group);
            tokio::select! {
                () = sleep_until(extra.first().copied()) => drop(extra.pop_first()),
                () = sleep_until(Some(regular)) => {}
                () = self.group.alarm.waiters.notified() => {}
                () = team.alarm.waiters.notified() => {}
                Ok(()) = self.cadence.changed() => {
                    extra.extend(AFTER_A_CHANGE.map(|pause| self.pacer.tick_near(pause)));
                    continue;
                }
            }
            match Box::pin(self.verdict()).await {
                Some(ProbeResult::Up) if !is_lossy => {}
                Some(ProbeResult::Up | ProbeResult::Lossy) if !self.is_path => {
                    is_lossy = Box::pin(self.loses_connections(is_lossy)).await;
                    report(if is_lossy { ProbeResult::Lossy } else { ProbeResult::Up });
                }
                Some(failure @ (ProbeResult::Down | ProbeResult::Refused)) => return failure,
                Some(_) | None => {}
            }
            if regular <= Instant::now() {
                regular = self.next_turn();
            }
        }
    }

    fn round(&self) -> Duration {
        match self.is_path {
            true => self.pacer.path_round(),
            false => self.pacer.port_round(self.prober, self.cadence.borrow().turn().among),
        }
    }

    /// One probe of each port, and one path of each place, notices in time that all is well again.
    /// Its success hurries the others.
    async fn pause_after_failure(&self, since: Instant) {
        let scout = self.is_path.then(|| self.group.scout.try_lock().ok()).flatten();
        let is_first = !self.is_path && self.cadence.borrow().turn().position == 0;
        let longest = match is_first || scout.is_some() {
            true => self.pacer.port_round(self.prober, 1),
            false => self.round(),
        };
        self.pacer.retry(since, longest).await;
    }

    /// Ports are spread over the round by a hash, and the nodes of one port evenly.
    fn next_turn(&self) -> Instant {
        let (cadence, round) = (*self.cadence.borrow(), self.round());
        let Turn { position, among } = cadence.turn();
        let start = match among {
            1 => fingerprint(self.target),
            _ => fingerprint(self.target.port()),
        };
        let offset =
            start % round.as_secs() + (round * u32::from(position) / u32::from(among)).as_secs();
        match cadence.shortest_pause() {
            pause if pause > round => self.pacer.tick_near(pause),
            _ => self.pacer.tick_in_round(round, offset),
        }
    }

    /// Tries until one attempt of many has failed. A pod that has just ended loses connections until
    /// kube-proxy's next sync, which is no news.
    async fn loses_connections(&self, is_known: bool) -> bool {
        if !is_known {
            sleep(AFTER_A_CHANGE[0]).await;
        }
        for _ in 0..if is_known { CLEAN_RUN } else { CONFIRMATIONS_IF_FLAKY } {
            match self.attempt().await {
                Some(ProbeResult::Up) => {}
                Some(_) => return true,
                None => return is_known,
            }
        }
        false
    }

    /// Returns as soon as one attempt is accepted, with `Lossy` unless that is the first. Returns `None`
    /// if an attempt could not be made.
    async fn verdict(&self) -> Option<ProbeResult> {
        let has_returned = AtomicBool::new(false);
        let first = async {
            let outcome = self.attempt().await;
            has_returned.store(true, Ordering::Relaxed);
            match outcome? {
                // If the whole node is timing out, one more timeout is enough.
                ProbeResult::Down => self.group.until_silent().await,
                ProbeResult::Refused => std::future::pending().await,
                ProbeResult::Up | ProbeResult::Lossy => {}
            }
            outcome
        };
        tokio::select! {
            biased;
            outcome = first => outcome,
            outcome = self.confirm(&has_returned) => outcome,
        }
    }

    /// Makes the attempts that follow the first.
    async fn confirm(&self, has_first_returned: &AtomicBool) -> Option<ProbeResult> {
        let count = match (*self.is_flaky.lock(), self.is_path) {
            (true, _) => CONFIRMATIONS_IF_FLAKY,
            (false, true) => CONFIRMATIONS_OF_PATH,
            (false, false) => CONFIRMATIONS,
        };
        let (step, is_silent) = (CONFIRMATION_TIME / count, *self.group.is_silent.lock());
        sleep(if is_silent { TIMEOUT + step } else { step }).await;
        self.team.iter().for_each(|team| team.raise_alarm());
        let _permit = match has_first_returned.load(Ordering::Relaxed) {
            true => None,
            false => Some(self.pacer.silences.acquire().await),
        };

        let staggered = |number: u32| async move {
            sleep(step * number).await;
            self.attempt().await
        };
        let mut attempts: FuturesUnordered<_> = (0..count - 1).map(staggered).collect();
        let mut failure = ProbeResult::Down;
        while let Some(outcome) = attempts.next().await {
            match outcome? {
                ProbeResult::Up | ProbeResult::Lossy => {
                    *self.is_flaky.lock() = true;
                    return Some(ProbeResult::Lossy);
                }
                ProbeResult::Refused => failure = ProbeResult::Refused,
                ProbeResult::Down => {}
            }
        }
        *self.group.is_silent.lock() |= failure == ProbeResult::Down;
        if failure == ProbeResult::Down || self.is_path {
            self.group.raise_alarm();
        }
        Some(failure)
    }

    /// Races extra attempts against the first: a node rate-limits its ICMP errors, and TCP would wait a
    /// second before it retransmits.
    async fn hedged_attempt(&self, since: Instant) -> Option<ProbeResult> {
        let hedged = async {
            loop {
                self.pause_after_failure(since).await;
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
            *self.group.is_silent.lock() = false;
        }
        outcome
    }
}
