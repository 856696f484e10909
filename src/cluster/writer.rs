//! Writes to objects of any kind, several at a time and each once.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::Client;
use tokio::sync::watch;
use tokio::time::Instant;

use super::requests::{IN_FLIGHT, Sent};
use super::{gateway, patch};
use crate::error::describe;
use crate::model::{Update, Updates};
use crate::task::{Backoff, Shared, Wake, sleep_until};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(25);
/// The first few failures are usually an API server that is restarting.
const QUIET_FAILURES: u32 = 3;

#[derive(Clone)]
pub struct Writer {
    wanted: watch::Sender<Updates>,
    written: Shared<Vec<Update>>,
    /// Woken whenever `written` has grown.
    wake: Wake,
}

/// How the writing of one object is going.
struct Attempts {
    uid: Option<String>,
    state: State,
    backoff: Backoff,
}

enum State {
    InFlight,
    /// This version needs no more writes, because the watch is about to bring a newer one.
    Done(Option<String>),
    RetryAt(Instant),
}

impl Writer {
    pub fn new(wake: Wake) -> Self {
        Self { wanted: watch::Sender::default(), written: Shared::new(Vec::new()), wake }
    }

    /// Replaces the updates that are still to be made.
    pub fn replace(&self, updates: &Updates) {
        self.wanted
            .send_if_modified(|wanted| !std::mem::replace(wanted, updates.clone()).ptr_eq(updates));
    }

    pub fn take_written(&self) -> Vec<Update> {
        std::mem::take(&mut self.written.lock())
    }

    /// Waits until there is nothing to write.
    pub async fn idle(&self) {
        self.wanted.subscribe().wait_for(Updates::is_empty).await.map(drop).ok();
    }

    pub async fn run(&self, client: &Client) -> Infallible {
        let mut wanted = self.wanted.subscribe();
        let mut attempts: HashMap<Arc<str>, Attempts> = HashMap::new();
        let mut in_flight = FuturesUnordered::new();
        loop {
            let room = IN_FLIGHT - in_flight.len();
            let (due, next_retry) = take_due(&wanted.borrow_and_update(), &mut attempts, room);
            for update in due {
                in_flight.push(async move { (send(&update, client).await, update) });
            }
            tokio::select! {
                _ = wanted.changed() => {}
                () = sleep_until(next_retry) => {}
                Some((outcome, update)) = in_flight.next() => {
                    if let Some(attempts) = attempts.get_mut(&update.subject()) {
                        self.conclude(update, outcome, attempts);
                    }
                }
            }
        }
    }

    fn conclude(&self, update: Update, outcome: Result<Sent>, attempts: &mut Attempts) {
        attempts.state = State::Done(update.version().map(str::to_owned));
        match outcome {
            Ok(Sent::Written) => {
                self.written.lock().push(update);
                self.wake.now();
            }
            Ok(Sent::Outdated) => {}
            Err(error) => {
                attempts.state = State::RetryAt(Instant::now() + attempts.backoff.fail());
                if attempts.backoff.failures() == QUIET_FAILURES + 1 {
                    let (failure, cause) = (describe_failure(&update), describe(&error));
                    tracing::warn!("{failure}, and trying again: {cause}");
                }
            }
        }
    }
}

async fn send(update: &Update, client: &Client) -> Result<Sent> {
    match update {
        Update::Status(update) => patch::send(update, client).await,
        Update::Gateway(update) => gateway::send(update, client).await,
    }
}

/// Returns the start of a line for the log.
fn describe_failure(update: &Update) -> String {
    match update {
        Update::Status(update) => format!("{}: cannot write its status", update.owner),
        Update::Gateway(update) => format!("cannot write the {}", update.subject),
    }
}

/// Picks at most `room` updates to send now, and returns them with the time of the next retry.
fn take_due(
    wanted: &Updates,
    attempts: &mut HashMap<Arc<str>, Attempts>,
    room: usize,
) -> (Vec<Update>, Option<Instant>) {
    // Objects come and go, and there may never be a moment with nothing to write.
    if attempts.len() > 2 * wanted.len() {
        attempts.retain(|subject, own| {
            matches!(own.state, State::InFlight) || wanted.contains_key(subject)
        });
        attempts.shrink_to(wanted.len());
    }
    let now = Instant::now();
    let mut due = Vec::new();
    let mut retries = Vec::new();
    for (subject, update) in wanted {
        // An object that was deleted and made anew does not inherit the old one's back-off.
        let is_of_earlier_object = |own: &Attempts| {
            own.uid.as_deref() != update.uid() && !matches!(own.state, State::InFlight)
        };
        if attempts.get(subject).is_some_and(is_of_earlier_object) {
            attempts.remove(subject);
        }
        match attempts.get(subject).map(|attempts| &attempts.state) {
            _ if due.len() == room => break,
            Some(State::InFlight) => {}
            Some(State::Done(version)) if version.as_deref() == update.version() => {}
            Some(State::RetryAt(time)) if *time > now => retries.push(*time),
            _ => {
                let first = || Attempts {
                    uid: update.uid().map(str::to_owned),
                    state: State::InFlight,
                    backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
                };
                attempts.entry(subject.clone()).or_insert_with(first).state = State::InFlight;
                due.push(update.clone());
            }
        }
    }
    (due, retries.into_iter().min())
}

#[cfg(test)]
mod tests;
