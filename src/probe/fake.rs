//! Answers local probes in tests, so that none sends a packet.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;

use super::check::{Check, TIMEOUT};
use crate::model::ProbeResult;

/// Its last argument tells whether the probe comes from a node.
type Responder = Box<dyn Fn(Check, SocketAddr, bool) -> BoxFuture<'static, Option<ProbeResult>>>;

thread_local! {
    static RESPONDER: RefCell<Option<Responder>> = RefCell::default();
}

/// Has `answer` decide the probes of this thread, each after a millisecond. Its `None` is silence.
pub fn respond_with(answer: impl Fn(Check, SocketAddr, bool) -> Option<ProbeResult> + 'static) {
    replace_with(Box::new(move |check, target, is_from_node| {
        let answer = answer(check, target, is_from_node);
        let delay = answer.map_or(TIMEOUT, |_| Duration::from_millis(1));
        sleep(delay).map(move |()| answer.or(Some(ProbeResult::Down))).boxed()
    }));
}

/// Has `responder` make the probes of this thread, in its own time.
pub(super) fn replace_with(responder: Responder) {
    RESPONDER.set(Some(responder));
}

pub(super) async fn check(
    check: Check,
    target: SocketAddr,
    is_from_node: bool,
) -> Option<ProbeResult> {
    RESPONDER.with_borrow(|own| own.as_ref().map(|own| own(check, target, is_from_node)))?.await
}
