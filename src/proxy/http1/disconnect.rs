//! Distinguishes a disconnected client from one that has only half-closed.
//!
//! Both send a FIN, and only a write shows the difference: a disconnected client answers with a reset.
//! Every response starts with the same bytes, so those are sent early, one at a time.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep, sleep};

const START_OF_RESPONSE: &[u8; 7] = b"HTTP/1.";
/// The milliseconds before each check. A reset shows up one check after the write that caused it.
const PAUSES: [u64; START_OF_RESPONSE.len()] = [20, 20, 200, 1000, 5000, 30_000, 60_000];
/// No byte can be sent early once a response has begun. From this check on, a client that closed
/// mid-response counts as disconnected if the response is idle, as an event stream would be.
const FIRST_CHECK_FOR_IDLENESS: usize = 3;

/// Watches one client from its FIN on.
pub struct DisconnectWatch {
    timer: Pin<Box<Sleep>>,
    checks: usize,
    sent_ahead: usize,
    /// The FIN came before the response began, which suggests a half-close.
    has_closed_early: bool,
    has_written_since_check: bool,
}

impl DisconnectWatch {
    pub fn new() -> Self {
        let timer = Box::pin(sleep(Duration::from_millis(PAUSES[0])));
        Self {
            timer,
            checks: 0,
            sent_ahead: 0,
            has_closed_early: false,
            has_written_since_check: false,
        }
    }

    /// Fails once the client has disconnected. hyper's writes must have been flushed to `stream`.
    /// `awaits_response` means that hyper's next write is the start of a response.
    pub fn check(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        awaits_response: bool,
        context: &mut Context<'_>,
    ) -> io::Result<()> {
        self.has_closed_early |= awaits_response;
        while self.checks < PAUSES.len() && self.timer.as_mut().poll(context).is_ready() {
            if awaits_response {
                let byte = &START_OF_RESPONSE[self.sent_ahead..=self.sent_ahead];
                if let Poll::Ready(written) = Pin::new(&mut *stream).poll_write(context, byte) {
                    self.sent_ahead += written?;
                }
                // Schedule the flush that sends the byte.
                context.waker().wake_by_ref();
            } else if !self.has_closed_early
                && !self.has_written_since_check
                && self.checks >= FIRST_CHECK_FOR_IDLENESS
            {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            (self.checks, self.has_written_since_check) = (self.checks + 1, false);
            if let Some(pause) = PAUSES.get(self.checks) {
                self.timer.as_mut().reset(Instant::now() + Duration::from_millis(*pause));
            }
        }
        Ok(())
    }

    /// Returns how many of the `length` bytes that hyper is writing were already sent early.
    pub fn skip_sent(&mut self, length: usize) -> usize {
        let skipped = self.sent_ahead.min(length);
        (self.sent_ahead, self.has_written_since_check) = (self.sent_ahead - skipped, true);
        skipped
    }
}
