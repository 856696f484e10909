//! Notices a backend that makes no progress, as nginx's timeouts for sending and reading do.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::time::{Instant, sleep_until};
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
    tokio::select! {
        biased;
        response = response => Ok(response),
        cause = stalled(stalls, body) => Err(cause),
    }
}

async fn stalled(stalls: Stalls, body: &RequestBody) -> String {
    let Some(shortest) = stalls.send.into_iter().chain(stalls.read).min() else {
        return std::future::pending().await;
    };
    let started = Instant::now();
    loop {
        let (since, limit, failing) = match body.progress() {
            Progress::Writing(since) => (since, stalls.send, "taken none of the request"),
            Progress::Sent(since) => (since.unwrap_or(started), stalls.read, "sent no response"),
            // Time spent waiting for the client does not count.
            Progress::AwaitingClient => (started, None, ""),
        };
        let (now, deadline) = (Instant::now(), limit.map(|limit| since.max(started) + limit));
        match limit.zip(deadline) {
            Some((limit, deadline)) if deadline <= now => {
                return format!("it has {failing} for {limit:?}");
            }
            // Wake in time for a later phase of the body, which may have a shorter limit.
            _ => {
                sleep_until(
                    deadline.map_or(now + shortest, |deadline| deadline.min(now + shortest)),
                )
                .await
            }
        }
    }
}

/// Copies both ways until both end, or nothing has moved in either for `limit`.
pub async fn join(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    backend: impl AsyncRead + AsyncWrite + Unpin,
    limit: Option<Duration>,
) {
    let last = Shared::new(Instant::now());
    let note = |_: &[u8]| *last.lock() = Instant::now();
    let mut backend = InspectWriter::new(InspectReader::new(backend, note), note);
    let idle = async {
        let deadline = || limit.map(|limit| *last.lock() + limit);
        while deadline().is_none_or(|deadline| Instant::now() < deadline) {
            crate::task::sleep_until(deadline()).await;
        }
    };
    tokio::select! {
        _ = copy_bidirectional(&mut client, &mut backend) => {}
        () = idle => {}
    }
}
