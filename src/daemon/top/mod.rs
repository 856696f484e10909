//! Makes the frames of one `kindlb top`.

mod series;
mod sources;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::time::Duration;

use self::series::Series;
use crate::model::{BackendRow, ObjectId, ObjectRow, Report, TopFrame, TopQuery, Watched};
use crate::proxy::Tallies;

const MOST_SAMPLES: usize = 60;

pub struct Top {
    watched: Watched,
    kept: usize,
    intervals: VecDeque<Duration>,
    /// These two have only the rows of the last sample, so what has gone is forgotten.
    objects: HashMap<ObjectId, Series>,
    backends: HashMap<String, Series>,
}

impl Top {
    pub fn new(TopQuery { watched, samples }: TopQuery) -> Self {
        Self {
            watched,
            kept: samples.clamp(1, MOST_SAMPLES),
            intervals: VecDeque::new(),
            objects: HashMap::new(),
            backends: HashMap::new(),
        }
    }

    /// `tallies` cover the time that has `elapsed` since the last sample, if there was one.
    pub fn sample(
        &mut self,
        report: &Report,
        tallies: &Tallies,
        elapsed: Option<Duration>,
    ) -> TopFrame {
        elapsed.inspect(|elapsed| self.intervals.push_front(*elapsed));
        self.intervals.truncate(self.kept);
        let seconds = self.intervals.iter().sum::<Duration>().as_secs_f64();
        let mut frame = TopFrame { seconds, ..TopFrame::default() };

        let (sources, is_one) = match &self.watched {
            Watched::One(object) => (Vec::from_iter(sources::find(object, report, tallies)), true),
            Watched::All { .. } => (sources::owners(report, tallies), false),
        };
        let (mut objects, mut backends) =
            (mem::take(&mut self.objects), mem::take(&mut self.backends));
        for source in sources.iter().filter(|source| self.watched.includes(&source.object)) {
            let mut series = objects.remove(&source.object).unwrap_or_default();
            let figures = series.add(source.total(), elapsed, self.kept);
            self.objects.insert(source.object.clone(), series);
            // The row of unmatched requests is no object, and shows only while there are some.
            if source.state.is_some() || figures.requests.is_some_and(|rate| rate > 0.0) {
                let (object, state) = (source.object.clone(), source.state);
                let message = source.message.filter(|_| is_one).cloned();
                frame.objects.push(ObjectRow { object, state, message, figures });
            }
        }

        let Some(source) = sources.first().filter(|_| is_one) else { return frame };
        frame.backends_are_nodes = source.backends_are_nodes();
        for (name, (state, sample)) in source.backends() {
            let is_used =
                sample.proxied.as_ref().is_some_and(|own| own.requests + own.connections > 0);
            let known = backends.remove(&name);
            if source.shares_backends() && known.is_none() && !is_used {
                continue;
            }
            let mut series = known.unwrap_or_default();
            let figures = series.add(sample, elapsed, self.kept);
            self.backends.insert(name.clone(), series);
            frame.backends.push(BackendRow { name, state, figures });
        }
        frame
    }
}
