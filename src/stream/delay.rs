//! Holds data back for a while, in bounded memory.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::task::sleep_until;

/// One connection may have this much on its way. That is more than Linux lets TCP's window grow to.
const WINDOW: usize = 8 << 20;
/// All lines together hold no more than this, beside one piece each.
static BUDGET: Semaphore = Semaphore::const_new(256 << 20);
/// What a piece costs beside its bytes.
const OVERHEAD: usize = 96;
const READ_SIZE: usize = 64 * 1024;
/// Tokio's timers tick in milliseconds, and fire this late on average.
const TIMER_LAG: Duration = Duration::from_millis(1);

/// Returns the time to sleep until, for a wait that lasts `delay` on average.
pub fn due_after(delay: Duration) -> Instant {
    Instant::now() + delay.saturating_sub(TIMER_LAG)
}

#[derive(Default)]
pub struct DelayLine {
    pieces: VecDeque<Piece>,
    held: usize,
    /// How many of the pieces have no permit.
    over_budget: usize,
}

struct Piece {
    due: Instant,
    bytes: Box<[u8]>,
    /// This is `None` if the budget was used up.
    permit: Option<SemaphorePermit<'static>>,
}

impl DelayLine {
    /// An empty line always has room, so that stalled clients cannot stop the others.
    pub fn has_room(&self) -> bool {
        self.held < WINDOW && self.over_budget == 0
    }

    /// The bytes of a stream stay in order, so they also wait for those before them.
    pub fn push(&mut self, bytes: &[u8], delay: Duration) {
        self.insert(self.pieces.len(), bytes, due_after(delay));
    }

    /// A datagram may overtake others, or jitter would add to the mean delay.
    pub fn push_datagram(&mut self, bytes: &[u8], delay: Duration) {
        let due = due_after(delay);
        self.insert(self.pieces.partition_point(|piece| piece.due <= due), bytes, due);
    }

    fn insert(&mut self, place: usize, bytes: &[u8], due: Instant) {
        let cost = bytes.len() + OVERHEAD;
        let permit = BUDGET.try_acquire_many(cost as u32).ok();
        self.held += cost;
        self.over_budget += usize::from(permit.is_none());
        self.pieces.insert(place, Piece { due, bytes: bytes.into(), permit });
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.pieces.front().map(|piece| piece.due)
    }

    /// Returns the oldest piece, if its time has come.
    pub fn pop_due(&mut self) -> Option<Box<[u8]>> {
        let piece = self.pieces.pop_front_if(|piece| piece.due <= Instant::now())?;
        self.held -= piece.bytes.len() + OVERHEAD;
        self.over_budget -= usize::from(piece.permit.is_none());
        Some(piece.bytes)
    }
}

/// Copies until `from` has ended or failed, and all that came before has been written. The end is late too.
pub async fn copy_late(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    delay: impl Fn() -> Duration,
) -> io::Result<()> {
    let (mut line, mut buffer, mut end) = (DelayLine::default(), Vec::new(), None);
    loop {
        while let Some(bytes) = line.pop_due() {
            to.write_all(&bytes).await?;
            to.flush().await?;
        }
        if let Some(outcome) = end.take_if(|_| line.next_due().is_none()) {
            return outcome;
        }
        // The buffer grows only for bulk, so that an idle connection costs little.
        let size = (2 * buffer.len()).clamp(READ_SIZE / 16, READ_SIZE);
        buffer.clear();
        buffer.reserve(size);
        tokio::select! {
            biased;
            read = from.read_buf(&mut buffer), if end.is_none() && line.has_room() => {
                let delay = delay();
                if buffer.is_empty() {
                    end = Some(read.map(drop));
                }
                if delay.is_zero() && line.next_due().is_none() {
                    to.write_all(&buffer).await?;
                    to.flush().await?;
                } else {
                    line.push(&buffer, delay);
                }
            }
            () = sleep_until(line.next_due()) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    const DELAY: Duration = Duration::from_millis(200);

    #[tokio::test(start_paused = true)]
    async fn a_datagram_waits_only_for_its_own_delay() {
        let mut line = DelayLine::default();
        line.push_datagram(b"slow", 2 * DELAY);
        line.push_datagram(b"first", DELAY);
        line.push_datagram(b"second", DELAY);

        tokio::time::sleep(DELAY).await;

        let due = Vec::from_iter(std::iter::from_fn(|| line.pop_due()));
        assert_eq!(due, [&b"first"[..], b"second"].map(Box::from));
    }

    #[tokio::test(start_paused = true)]
    async fn bytes_and_the_end_come_late_and_a_window_of_them_is_under_way() {
        let ((mut server, mut from), (mut to, mut client)) = (duplex(READ_SIZE), duplex(READ_SIZE));
        tokio::spawn(async move { copy_late(&mut from, &mut to, || DELAY).await });
        let sent = Vec::from_iter((0..5 * WINDOW / 2).map(|index| (index % 251) as u8));
        let (started, mut received) = (Instant::now(), Vec::new());

        let sending = async { server.write_all(&sent).await.map(|()| drop(server)) };
        tokio::try_join!(sending, client.read_to_end(&mut received)).unwrap();

        assert!(received == sent);
        assert_eq!(started.elapsed(), 3 * (DELAY - TIMER_LAG));
    }
}
