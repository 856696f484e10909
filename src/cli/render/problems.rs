//! What is wrong, with each cause in full.

use anstyle::Style;
use itertools::Itertools;

use super::faults;
use super::layout::{INDENT, wrap, wrap_after};
use crate::cli::entries::Entry;
use crate::cli::output::{DIM, GREEN, RED, Screen, YELLOW, paint};
use crate::model::text::join_first;
use crate::model::{ClusterReport, ObjectId, Report, State};

#[derive(Clone, Debug, derive_more::Display)]
#[display("{subject}: {cause}")]
pub struct Problem {
    /// A state, or another word such as `warning`.
    label: String,
    style: Style,
    pub subject: String,
    pub cause: String,
}

impl Problem {
    fn new(label: &str, style: Style, subject: &str, cause: &str) -> Self {
        let [label, subject, cause] = [label, subject, cause].map(str::to_owned);
        Self { label, style, subject, cause }
    }

    pub fn missing(subject: &str, cause: &str) -> Self {
        Self::new("missing", RED, subject, cause)
    }

    pub fn of_cluster(name: &str, cause: &str) -> Self {
        Self::new("unavailable", RED, &format!("cluster {name}"), cause)
    }
}

pub fn style_of(state: State) -> Style {
    match state {
        State::Ready => GREEN,
        State::Degraded | State::Pending => YELLOW,
        State::Failing => RED,
    }
}

/// The worst state is the least.
pub fn severity(state: State) -> impl Ord {
    [State::Failing, State::Pending, State::Degraded, State::Ready].map(|worst| state != worst)
}

pub fn why_disconnected(cluster: &ClusterReport) -> Option<String> {
    let cause = cluster.error.as_deref().unwrap_or("kindlb is connecting to it");
    (!cluster.connected).then(|| cause.to_owned())
}

/// Returns a problem for each entry, with the worst first.
pub fn of_states<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Problem> {
    let problem = |entry: &Entry| {
        Problem::new(&entry.state.to_string(), style_of(entry.state), &entry.name, entry.cause())
    };
    entries.sorted_by_key(|entry| severity(entry.state)).map(problem).collect()
}

/// Returns what is wrong with the networks and the clusters.
pub fn of_infrastructure(report: &Report) -> Vec<Problem> {
    let of_machine = |cause: &String| Problem::new("warning", YELLOW, "this machine", cause);
    let mut problems = Vec::from_iter(report.dns_problem.iter().map(of_machine));
    for network in &report.networks {
        let subject = format!("network {}", network.name);
        let cause = network.error.as_ref();
        problems.extend(cause.map(|cause| Problem::new("failing", RED, &subject, cause)));
    }
    for cluster in &report.clusters {
        let (name, subject) = (&cluster.name, format!("cluster {}", cluster.name));
        problems.extend(why_disconnected(cluster).map(|cause| Problem::of_cluster(name, &cause)));
        let warning = |cause: &String| Problem::new("warning", YELLOW, &subject, cause);
        problems.extend(cluster.warnings.iter().map(warning));
    }
    problems
}

/// Returns everything, beginning with what may be the cause of the rest.
pub fn all(report: &Report, entries: &[Entry]) -> Vec<Problem> {
    let mut problems = of_infrastructure(report);
    problems.extend(of_states(entries.iter().filter(|entry| entry.state != State::Ready)));
    for fault in &report.faults {
        let (target, what) = (faults::target_of(fault, report), faults::describe(fault));
        problems.push(Problem::new("fault", YELLOW, &target, &what));
    }
    for Entry { name, warnings, .. } in entries {
        problems.extend(warnings.iter().map(|cause| Problem::new("warning", YELLOW, name, cause)));
    }
    for unserved in report.unserved.iter().filter(|unserved| !unserved.orphaned) {
        let subject = match unserved.owner() {
            Some(owner) => ObjectId::from(owner).to_string(),
            None => format!("cluster {}", unserved.cluster),
        };
        problems.push(Problem::new("not served", DIM, &subject, &unserved.reason));
    }
    problems
}

/// Shows at most `limit` causes, each once for all that share it, and then an empty line.
pub fn render(problems: &[Problem], limit: usize, screen: Screen) -> String {
    let mut groups = problems.iter().into_group_map_by(|problem| (&problem.label, &problem.cause));
    let mut in_order = problems.iter().filter_map(|own| groups.remove(&(&own.label, &own.cause)));
    let mut text = String::new();
    for group in in_order.by_ref().take(limit) {
        let Problem { label, style, cause, .. } = group[0];
        let shown = if limit == usize::MAX { limit } else { 2 };
        let subjects = join_first(shown, group.iter().map(|problem| &problem.subject), ", ");
        let label = paint(&format!("{label}:"), *style, screen.colour) + " ";
        text += &wrap_after(&label, &subjects, "    ", screen.width);
        text += &wrap(cause, INDENT, screen.width);
    }
    let more = in_order.count();
    if more > 0 {
        text +=
            &wrap(&format!("and {more} more; `kindlb status -o wide` has all"), "", screen.width);
    }
    if text.is_empty() { text } else { text + "\n" }
}
