//! Keeps a storm of events from taking the processor that the API server needs for it.

use std::time::{Duration, Instant};

/// So much work goes by without a pause, which is several passes even among thousands of routes.
const FREE_WORK: Duration = Duration::from_millis(30);
/// In the long run the planner rests this many times as long as it works.
const REST: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Pace {
    /// When all work so far will have had its rest.
    rested: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { rested: now }
    }

    /// Returns the pause that is to follow a piece of work, in which further events can gather.
    pub fn pause_after(&mut self, started: Instant, ended: Instant) -> Duration {
        let allowed = ended + FREE_WORK * REST;
        let rested = self.rested.max(started) + (ended - started) * (REST + 1);
        self.rested = rested.min(allowed + LONGEST_PAUSE);
        self.rested.saturating_duration_since(allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_passes_go_unpaused_and_a_storm_gets_a_fifth_of_the_time() {
        let (mut now, work) = (Instant::now(), Duration::from_millis(10));
        let mut pace = Pace::new(now);
        let mut pass = |idle| {
            let pause = pace.pause_after(now + idle, now + idle + work);
            now += idle + work + pause;
            pause.as_millis()
        };
        assert_eq!([(); 6].map(|()| pass(Duration::ZERO)), [0, 0, 0, 40, 40, 40]);
        assert_eq!(pass(Duration::from_secs(1)), 0);
    }
}
