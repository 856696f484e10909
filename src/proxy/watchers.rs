//! Those who watch the proxy's traffic. While there are none, a request pays one relaxed load.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use thread_local::ThreadLocal;
use tokio::sync::watch;

use super::tally::{RouteTally, Tallies};
use super::tap::TapQueue;
use crate::model::{Owner, TapEvent, TapQuery};
use crate::task::Shared;

#[derive(Default)]
pub struct Watchers {
    /// The bits of an [`Interest`], which sum up `present`.
    interest: AtomicU8,
    present: watch::Sender<Present>,
    /// Each lock is its own thread's, but for the moment in which a meter is read.
    by_thread: ThreadLocal<Shared<Tallies>>,
}

#[derive(Default)]
struct Present {
    /// What each meter has not read yet.
    meters: Vec<Arc<Shared<Tallies>>>,
    taps: Vec<Arc<TapQueue>>,
}

/// What must be noted about a request.
#[derive(Clone, Copy)]
pub(super) struct Interest(u8);

impl Interest {
    const TALLIES: u8 = 1;
    const DETAILS: u8 = 2;
    const HEADERS: u8 = 4;

    fn of(Present { meters, taps }: &Present) -> Self {
        let bit = |bit, is_set: bool| if is_set { bit } else { 0 };
        Self(
            bit(Self::TALLIES, !meters.is_empty())
                | bit(Self::DETAILS, !taps.is_empty())
                | bit(Self::HEADERS, taps.iter().any(|tap| tap.query.with_headers)),
        )
    }

    pub fn is_metered(self) -> bool {
        self.0 & Self::TALLIES != 0
    }

    pub fn is_tapped(self) -> bool {
        self.0 & Self::DETAILS != 0
    }

    pub fn wants_headers(self) -> bool {
        self.0 & Self::HEADERS != 0
    }
}

impl Watchers {
    /// Has the proxy count its traffic until the meter is dropped.
    pub fn meter(self: &Arc<Self>) -> Meter {
        let unread = Arc::<Shared<Tallies>>::default();
        // What was counted up to now is not the new meter's.
        self.hand_out_tallies();
        self.change(|present| present.meters.push(unread.clone()));
        Meter { watchers: self.clone(), unread }
    }

    /// Has the proxy describe the requests that the query selects, until the tap is dropped.
    pub fn tap(self: &Arc<Self>, query: TapQuery) -> Tap {
        let queue = Arc::new(TapQueue::new(query));
        self.change(|present| present.taps.push(queue.clone()));
        Tap { watchers: self.clone(), queue }
    }

    fn change(&self, change: impl FnOnce(&mut Present)) {
        self.present.send_modify(|present| {
            change(present);
            self.interest.store(Interest::of(present).0, Ordering::Relaxed);
        });
    }

    fn hand_out_tallies(&self) {
        let meters = self.present.borrow().meters.clone();
        for of_thread in &self.by_thread {
            let taken = std::mem::take(&mut *of_thread.lock());
            meters.iter().for_each(|unread| unread.lock().merge(&taken));
        }
    }

    pub(super) fn interest(&self) -> Interest {
        Interest(self.interest.load(Ordering::Relaxed))
    }

    /// Only for traffic that [is metered](Interest::is_metered).
    pub(super) fn tally(
        &self,
        owner: &Owner,
        route: Option<&Arc<str>>,
        change: impl FnOnce(&mut RouteTally),
    ) {
        self.by_thread.get_or_default().lock().update(owner, route, change);
    }

    pub(super) fn for_each_tap(&self, visit: impl Fn(&TapQueue)) {
        self.present.borrow().taps.iter().for_each(|tap| visit(tap));
    }
}

pub struct Meter {
    watchers: Arc<Watchers>,
    unread: Arc<Shared<Tallies>>,
}

impl Meter {
    /// Returns the traffic since the last call.
    pub fn take(&self) -> Tallies {
        self.watchers.hand_out_tallies();
        std::mem::take(&mut *self.unread.lock())
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let is_other = |unread: &Arc<_>| !Arc::ptr_eq(unread, &self.unread);
        self.watchers.change(|present| present.meters.retain(is_other));
        self.watchers.hand_out_tallies();
    }
}

pub struct Tap {
    watchers: Arc<Watchers>,
    queue: Arc<TapQueue>,
}

impl Tap {
    /// Waits for at least one event, and takes all that there are.
    pub async fn take(&self) -> Vec<TapEvent> {
        self.queue.take().await
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.watchers.change(|present| present.taps.retain(|tap| !Arc::ptr_eq(tap, &self.queue)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_not_noted_once_the_last_watcher_has_gone() {
        let watchers = Arc::<Watchers>::default();
        let all = (watchers.tap(TapQuery::default()), watchers.meter(), watchers.meter());
        assert!(watchers.interest().is_tapped() && watchers.interest().is_metered());
        drop(all);
        assert_eq!(watchers.interest().0, 0);
    }
}
