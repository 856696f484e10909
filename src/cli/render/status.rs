//! The screens of `status`: what is wrong, then NAME, URL and STATE, then the command to run next.

use itertools::Itertools;

use super::layout::{self, Cell, wrap};
use super::{details, problems};
use crate::cli::entries::Entry;
use crate::cli::output::Screen;
use crate::model::text::join;
use crate::model::{Report, Scope, State};

/// With more causes than this, the first would scroll out of sight.
const MOST_CAUSES: usize = 10;

pub fn list(report: &Report, entries: &[Entry], scope: &Scope, screen: Screen) -> String {
    let causes = problems::render(&problems::all(report, entries), MOST_CAUSES, screen);
    if entries.is_empty() {
        return causes + &wrap(&why_empty(report, scope), "", screen.width);
    }
    let states =
        entries.iter().map(|entry| entry.state).sorted_by_key(|own| problems::severity(*own));
    let counts = states.dedup_with_count().map(|(count, state)| format!("{count} {state}"));
    let next = diagnose(report, entries)
        .unwrap_or_else(|| "`kindlb status NAME` shows ports and backends.".to_owned());
    let footer = wrap(&join(counts, ", "), "", screen.width) + &wrap(&next, "", screen.width);
    format!("{causes}{}\n{footer}", table(entries, screen))
}

/// There are several entries if the name is a host that they share.
pub fn named(report: &Report, entries: &[Entry], screen: Screen) -> String {
    let causes = problems::render(&problems::all(report, entries), usize::MAX, screen);
    let watch = || Some(format!("`kindlb top {}` shows its traffic.", entries.first()?.name));
    let footer =
        wrap(&diagnose(report, entries).or_else(watch).unwrap_or_default(), "", screen.width);
    let details = details::render(report, entries, screen);
    format!("{causes}{}{details}\n{footer}", table(entries, screen))
}

pub fn why_empty(report: &Report, scope: &Scope) -> String {
    if !report.unserved.is_empty() && report.clusters.is_empty() {
        return "No cluster is being served. Run `kindlb doctor`.".to_owned();
    }
    if report.clusters.is_empty() {
        return "There is no kind cluster yet. Create one with `kind create cluster`.".to_owned();
    }
    format!(
        "There is no LoadBalancer Service, Gateway or Ingress to serve{}. To make one, run \
         `kubectl expose deployment NAME --type=LoadBalancer --port=80`.",
        scope.place()
    )
}

/// Names the command that looks into the worst problem, if there is one.
fn diagnose(report: &Report, entries: &[Entry]) -> Option<String> {
    if !problems::of_infrastructure(report).is_empty() {
        return Some("Run `kindlb doctor`.".to_owned());
    }
    let unready = entries.iter().filter(|entry| entry.state != State::Ready);
    let worst = unready.min_by_key(|entry| problems::severity(entry.state))?;
    Some(format!("Run `kindlb doctor {}`.", worst.name))
}

pub fn table(entries: &[Entry], screen: Screen) -> String {
    let row = |entry: &Entry| {
        let state = Cell::styled(&entry.state.to_string(), problems::style_of(entry.state));
        vec![entry.name.as_str().into(), url_cell(entry).as_str().into(), state]
    };
    layout::table(&["NAME", "URL", "STATE"], entries.iter().map(row).collect(), screen)
}

pub fn url_cell(entry: &Entry) -> String {
    let Some(link) = &entry.link else { return "-".to_owned() };
    match link.host.as_ref().filter(|_| link.missing_host().is_some()) {
        Some(host) => format!("{} (Host: {host})", link.url()),
        None => link.url(),
    }
}
