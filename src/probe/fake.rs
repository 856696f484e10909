//! Answers local probes in tests, so that none sends a packet.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

use super::Check;
use crate::model::ProbeResult;

/// `None` is silence.
type Responder = Box<dyn Fn(Check, SocketAddr) -> Option<ProbeResult>>;

thread_local! {
    static RESPONDER: RefCell<Option<Responder>> = RefCell::default();
}

/// Has `responder` answer the probes of this thread.
pub fn respond_with(responder: impl Fn(Check, SocketAddr) -> Option<ProbeResult> + 'static) {
    RESPONDER.set(Some(Box::new(responder)));
}

pub(super) async fn check(check: Check, target: SocketAddr) -> Option<ProbeResult> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    match RESPONDER.with_borrow(|responder| responder.as_ref()?(check, target)) {
        None => std::future::pending().await,
        answer => answer,
    }
}
