//! Notices a backend that makes no progress, as nginx's timeouts for sending and reading do.

use std::pin::pin;
use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout};
use tokio_util::io::{InspectReader, InspectWriter};

use super::body::{Progress, RequestBody};
use crate::http::Stalls;
use crate::task::Shared;

/// The error describes the timeout that expired.
pub async fn unless_stalled<T>(
    response: impl Future<Output = T>,
    stalls: Stalls,
    body: &RequestBody,
) -> Result<T, String> {
    let [send, read] = [stalls.send, stalls.read].map(|limit| limit.unwrap_or(Duration::MAX));
    let (mut response, started) = (pin!(response), Instant::now());
    loop {
        let (since, limit, failing) = match body.progress() {
            Progress::Writing(since) => (since, send, "taken none of the request"),
            Progress::Sent(since) => (since.unwrap_or(started), read, "sent no response"),
            // Time spent waiting for the client does not count.
            Progress::AwaitingClient => (started, Duration::MAX, ""),
        };
        let left = limit.saturating_sub(since.max(started).elapsed());
        if left.is_zero() {
            return Err(format!("it has {failing} for {limit:?}"));
        }
        // Wake in time for a later phase of the body, which may have a shorter limit.
        if let Ok(response) = timeout(left.min(send).min(read), &mut response).await {
            return Ok(response);
        }
    }
}

/// Once both sides have switched protocols, copies both ways until both end, or nothing has moved in either
/// for `limit`.
pub async fn join(
    client: OnUpgrade,
    backend: OnUpgrade,
    limit: Option<Duration>,
    delay: Option<impl Fn() -> Duration>,
) {
    let Ok((client, backend)) = tokio::try_join!(client, backend) else { return };
    let (client, backend) = (TokioIo::new(client), TokioIo::new(backend));
    let last = Shared::new(Instant::now());
    let note = |_: &[u8]| *last.lock() = Instant::now();
    let backend = InspectWriter::new(InspectReader::new(backend, note), note);
    let idle = async {
        let deadline = || limit.map(|limit| *last.lock() + limit);
        while deadline().is_none_or(|deadline| Instant::now() < deadline) {
            crate::task::sleep_until(deadline()).await;
        }
    };
    tokio::select! {
        _ = crate::stream::join(client, backend, delay) => {}
        () = idle => {}
    }
}
