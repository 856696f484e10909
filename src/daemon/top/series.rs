//! Turns one row's samples into rates and percentiles.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::Figures;
use crate::proxy::Tally;

/// What is known of a row at one moment.
#[derive(Default)]
pub struct Sample {
    /// What the proxy has carried since the last sample. `None` if the kernel carries all.
    pub proxied: Option<Tally>,
    /// The row has only TLS streams, in which the proxy sees no requests.
    pub is_opaque: bool,
    /// The kernel's counter of connections. `None` if the row has no connections of its own.
    pub connections: Option<u64>,
    /// The kernel's counter of the connections that had no backend. A backend has none.
    pub refused: Option<u64>,
}

#[derive(Default)]
pub struct Series {
    /// The last sample's `connections` and `refused`.
    counters: [Option<u64>; 2],
    intervals: VecDeque<(Duration, Tally)>,
}

impl Series {
    /// Returns the figures of the last `kept` intervals. The first sample has no `elapsed`.
    pub fn add(&mut self, sample: Sample, elapsed: Option<Duration>, kept: usize) -> Figures {
        let [connections, refused] = self.counters;
        self.counters = [sample.connections, sample.refused];
        let Some(elapsed) = elapsed else { return Figures::default() };

        // A counter starts anew when its forwarder does.
        let rise = |now: Option<u64>, before: Option<u64>| {
            now.zip(before).map_or(0, |(now, before)| now.saturating_sub(before))
        };
        let is_proxied = sample.proxied.is_some();
        let mut interval = sample.proxied.unwrap_or_default();
        interval.connections += rise(sample.connections, connections);
        interval.errors += rise(sample.refused, refused);
        self.intervals.push_front((elapsed, interval));
        self.intervals.truncate(kept);

        let (mut time, mut sum) = (Duration::ZERO, Tally::default());
        for (elapsed, interval) in &self.intervals {
            time += *elapsed;
            sum.merge(interval);
        }
        let rate = |count: u64, is_known: bool| is_known.then(|| count as f64 / time.as_secs_f64());
        let milliseconds = |percent| sum.percentile(percent).map(|time| time.as_secs_f64() * 1e3);
        let has_connections =
            sample.connections.is_some() || sample.is_opaque || sum.connections > 0;
        Figures {
            connections: rate(sum.connections, has_connections),
            requests: rate(sum.requests, is_proxied && !sample.is_opaque),
            errors: rate(sum.errors, is_proxied || sample.refused.is_some()),
            p50: milliseconds(50),
            p99: milliseconds(99),
        }
    }
}
