//! Tells a client that has gone from one that has only closed its sending side.
//!
//! Both send a FIN, and only a write shows the difference: one that has gone answers with a reset.
//! Every response begins with the same bytes, so those can be sent ahead of it, one at a time.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep, sleep};

const START_OF_RESPONSE: &[u8; 7] = b"HTTP/1.";
/// The milliseconds before each check. A reset shows in the check after the one that has drawn it.
const PAUSES: [u64; START_OF_RESPONSE.len()] = [20, 20, 200, 1000, 5000, 30_000, 60_000];
/// Nothing can be sent ahead in the middle of a response. A client that closes there is taken to
/// have left a stream of events, if that is idle at this check or a later one.
const FIRST_CHECK_FOR_IDLENESS: usize = 3;

/// Watches one client from its FIN on.
pub struct Departure {
    timer: Pin<Box<Sleep>>,
    checks: usize,
    sent_ahead: usize,
    /// It has closed before its response began, as one does that is still listening.
    has_closed_early: bool,
    has_written_since_check: bool,
}

impl Departure {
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

    /// Fails once the client has gone. All that hyper has written must be in `stream`, and
    /// `awaits_response` says that the next thing it will write is the start of a response.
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
                // The next flush sends it.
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

    /// Notes that hyper writes so many bytes, and returns how many of them were sent ahead.
    pub fn skip_sent(&mut self, length: usize) -> usize {
        let skipped = self.sent_ahead.min(length);
        (self.sent_ahead, self.has_written_since_check) = (self.sent_ahead - skipped, true);
        skipped
    }
}
