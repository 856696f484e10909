//! Makes the frames of one `kindlb top`.

mod reports;
mod series;
mod sources;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::time::Duration;

pub use self::reports::Reports;
use self::series::Series;
use self::sources::Source;
use crate::model::{
    BackendRow, ObjectDetail, ObjectId, ObjectRow, Report, TopFrame, TopQuery, Watched,
};
use crate::proxy::Tallies;

const MOST_SAMPLES: usize = 60;

pub struct Top {
    watched: Watched,
    kept: usize,
    intervals: VecDeque<Duration>,
    /// It has only the rows of the last sample, so what has gone is forgotten.
    histories: HashMap<ObjectId, History>,
}

#[derive(Default)]
struct History {
    total: Series,
    backends: HashMap<String, Series>,
}

impl Top {
    pub fn new(TopQuery { watched, samples }: TopQuery) -> Self {
        Self {
            watched,
            kept: samples.clamp(1, MOST_SAMPLES),
            intervals: VecDeque::new(),
            histories: HashMap::new(),
        }
    }

    /// `tallies` cover the time that has `elapsed` since the last sample, if there was one.
    pub fn sample(
        &mut self,
        report: &Report,
        tallies: &Tallies,
        elapsed: Option<Duration>,
    ) -> TopFrame {
        if let Some(elapsed) = elapsed {
            self.intervals.push_front(elapsed);
        }
        self.intervals.truncate(self.kept);
        let seconds = self.intervals.iter().sum::<Duration>().as_secs_f64();

        let (sources, is_named) = match &self.watched {
            Watched::All { .. } => (sources::owners(report, tallies), false),
            Watched::Named(ids) => {
                (ids.iter().filter_map(|id| sources::find(id, report, tallies)).collect(), true)
            }
        };
        let (mut known, mut objects) = (mem::take(&mut self.histories), Vec::new());
        for source in sources.iter().filter(|source| self.watched.includes(&source.id)) {
            let mut history = known.remove(&source.id).unwrap_or_default();
            let figures = history.total.add(source.total(), elapsed, self.kept);
            let detail = is_named.then(|| history.detail(source, elapsed, self.kept));
            self.histories.insert(source.id.clone(), history);
            // The row of unmatched requests is no object, and shows only while there are some.
            if source.state.is_some() || figures.requests.is_some_and(|rate| rate > 0.0) {
                objects.push(ObjectRow {
                    id: source.id.clone(),
                    state: source.state,
                    figures,
                    detail,
                });
            }
        }
        TopFrame { seconds, objects }
    }
}

impl History {
    fn detail(
        &mut self,
        source: &Source<'_>,
        elapsed: Option<Duration>,
        kept: usize,
    ) -> ObjectDetail {
        let (mut known, mut backends) = (mem::take(&mut self.backends), Vec::new());
        for (name, (state, sample)) in source.backends() {
            let is_used =
                sample.proxied.as_ref().is_some_and(|own| own.requests + own.connections > 0);
            let series = known.remove(&name);
            if source.has_foreign_backends() && series.is_none() && !is_used {
                continue;
            }
            let mut series = series.unwrap_or_default();
            let figures = series.add(sample, elapsed, kept);
            self.backends.insert(name.clone(), series);
            backends.push(BackendRow { name, state, figures });
        }
        let backends_are_nodes = source.backends_are_nodes();
        ObjectDetail { message: source.message.cloned(), backends, backends_are_nodes }
    }
}
