//! Answers local probes in tests, so that none sends a packet.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::BoxFuture;

use super::Check;
use crate::model::ProbeResult;

type Responder = Box<dyn Fn(Check, SocketAddr) -> BoxFuture<'static, Option<ProbeResult>>>;

/// `None` is silence.
type Answer = Box<dyn Fn(Check, SocketAddr) -> Option<ProbeResult>>;

thread_local! {
    static RESPONDER: RefCell<Option<Responder>> = RefCell::default();
    static ANSWER: RefCell<Option<Answer>> = RefCell::default();
}

/// Has `answer` decide the probes of this thread, each after a millisecond.
pub fn respond_with(answer: impl Fn(Check, SocketAddr) -> Option<ProbeResult> + 'static) {
    ANSWER.set(Some(Box::new(answer)));
}

/// Has `responder` make the probes of this thread, in its own time.
pub(super) fn replace_with(responder: Responder) {
    RESPONDER.set(Some(responder));
}

pub(super) async fn check(check: Check, target: SocketAddr) -> Option<ProbeResult> {
    if let Some(probe) = RESPONDER.with_borrow(|own| own.as_ref().map(|own| own(check, target))) {
        return probe.await;
    }
    tokio::time::sleep(Duration::from_millis(1)).await;
    match ANSWER.with_borrow(|answer| answer.as_ref()?(check, target)) {
        None => std::future::pending().await,
        answer => answer,
    }
}
