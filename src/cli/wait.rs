//! `kindlb wait`.

use std::collections::BTreeSet;
use std::io;

use anyhow::Result;
use itertools::Itertools;

use super::args::WaitFlags;
use super::entries::{Entry, entries, selected};
use super::output::{CYAN, RED, Screen, paint};
use super::poller::Poller;
use super::render::layout::{INDENT, wrap_after};
use super::render::problems::{self, Problem};
use super::{render, selection};
use crate::error::{describe, explain};
use crate::model::text::{join, join_first};
use crate::model::{Report, Scope, State};

/// The time is up.
#[derive(Debug, thiserror::Error)]
#[error("{summary}: {}", join(problems, "; "))]
pub struct TimedOut {
    summary: String,
    problems: Vec<Problem>,
    help: String,
}

impl TimedOut {
    pub fn render(&self, screen: Screen) -> String {
        let causes = problems::render(&self.problems, usize::MAX, screen);
        let line = |label, style, text| {
            wrap_after(&(paint(label, style, screen.colour) + " "), text, INDENT, screen.width)
        };
        causes + &line("error:", RED, &self.summary) + &line("help:", CYAN, &self.help)
    }
}

/// How far the awaited objects are, according to one report.
#[derive(Default)]
pub(super) struct Progress {
    /// The clusters that the objects are in, or are expected in.
    clusters: BTreeSet<String>,
    entries: Vec<Entry>,
    /// The wait is over once there are none.
    pub(super) problems: Vec<Problem>,
}

pub async fn wait(query: &WaitFlags) -> Result<String> {
    let scope = query.scope.scope();
    let mut poller = Poller::start(query.timeout, &scope).await?;
    loop {
        let report = poller.report().await?;
        let mut progress = Progress::of(&report, &scope, query)?;

        // Until a cluster is synced, the report may lack what was applied just before this command.
        let mut is_outdated = false;
        for cluster in &progress.clusters {
            let is_connected = report.cluster(cluster).is_some_and(|own| own.connected);
            if is_connected && !poller.synced.contains(cluster) {
                match poller.sync(cluster).await {
                    Ok(()) => is_outdated = true,
                    Err(error) => {
                        progress.problems.push(Problem::of_cluster(cluster, &describe(&error)))
                    }
                }
            }
        }
        if is_outdated {
            continue;
        }
        let Some(first) = progress.problems.first() else {
            return Ok(progress.describe_success(Screen::of(&io::stdout())));
        };
        let subjects = join_first(1, progress.problems.iter().map(|own| &own.subject), "");
        if !poller.pause(&format!("{subjects}: {}", first.cause)).await {
            return Err(progress.timed_out(&poller.after_limit()).into());
        }
    }
}

impl Progress {
    /// Fails only for a name that is ambiguous.
    pub(super) fn of(report: &Report, scope: &Scope, query: &WaitFlags) -> Result<Self> {
        let mut progress = Self { entries: entries(report), ..Self::default() };
        if query.names.is_empty() {
            progress.keep_clusters(report, scope);
        } else {
            progress.keep_named(report, scope, query)?;
        }
        for name in &progress.clusters {
            let scope = Scope { clusters: vec![name.clone()], ..Scope::default() };
            let cause = match selection::check_clusters(report, &scope) {
                Err(error) => Some(explain(&error)),
                Ok(()) => report.cluster(name).and_then(problems::why_disconnected),
            };
            progress.problems.extend(cause.map(|cause| Problem::of_cluster(name, &cause)));
        }
        let is_met =
            |state: State| if query.strict { state == State::Ready } else { state.answers() };
        let unmet = progress.entries.iter().filter(|entry| !is_met(entry.state));
        progress.problems.extend(problems::of_states(unmet));
        // A job that has applied nothing, or has applied it elsewhere, must not pass.
        if progress.entries.is_empty() && progress.problems.is_empty() {
            progress.problems.push(progress.why_empty(scope));
        }
        Ok(progress)
    }

    /// Without a flag, and without a current context of kind's, all clusters are awaited.
    fn keep_clusters(&mut self, report: &Report, scope: &Scope) {
        self.clusters = match (&scope.clusters[..], &scope.current.cluster) {
            ([], Some(current)) => [current.clone()].into(),
            ([], None) => report.clusters.iter().map(|cluster| cluster.name.clone()).collect(),
            (named, _) => named.iter().cloned().collect(),
        };
        if self.clusters.is_empty() {
            self.problems.push(Problem::missing("a kind cluster", "kindlb serves none"));
        }
        self.entries
            .retain(|Entry { id, .. }| self.clusters.contains(&*id.cluster) && scope.contains(id));
    }

    fn keep_named(&mut self, report: &Report, scope: &Scope, query: &WaitFlags) -> Result<()> {
        let mut named = Vec::new();
        for name in &query.names {
            let scope = &selection::scope_for_waiting(report, scope, name);
            match selection::find(report, scope, name) {
                Ok(found) => named.extend(selected(report, &self.entries, &found)),
                Err(error) if selection::is_ambiguous(report, scope, name) => return Err(error),
                Err(error) => {
                    self.problems.push(Problem::missing(&name.to_string(), &describe(&error)))
                }
            }
        }
        // Two hosts of one object may differ, and the worse one counts.
        named.sort_by_key(|entry| (entry.id.clone(), problems::severity(entry.state)));
        self.entries = named.into_iter().dedup_by(|one, next| one.id == next.id).collect();
        self.clusters = self.entries.iter().map(|entry| entry.id.cluster.to_string()).collect();
        Ok(())
    }

    fn why_empty(&self, scope: &Scope) -> Problem {
        let namespace = scope.namespace.as_ref().map(|name| format!("the namespace {name} of "));
        let cause = format!(
            "kindlb has no LoadBalancer Service, Gateway or Ingress to serve in {}{}",
            namespace.unwrap_or_default(),
            join(self.clusters.iter().map(|name| format!("the cluster {name}")), " or "),
        );
        Problem::missing("an object to serve", &cause)
    }

    pub(super) fn describe_success(&self, screen: Screen) -> String {
        let degraded = self.entries.iter().filter(|entry| entry.state != State::Ready);
        let causes = problems::render(&problems::of_states(degraded), usize::MAX, screen);
        causes + &render::status::table(&self.entries, screen)
    }

    pub(super) fn timed_out(self, after_limit: &str) -> TimedOut {
        let subjects = join_first(3, self.problems.iter().map(|problem| &problem.subject), ", ");
        let is_object =
            |problem: &&Problem| self.entries.iter().any(|own| own.name == problem.subject);
        let next = match self.problems.iter().find(is_object) {
            Some(problem) => format!("kindlb doctor {}", problem.subject),
            None => "kindlb status".to_owned(),
        };
        TimedOut {
            summary: format!("{after_limit}, still waiting for {subjects}"),
            help: format!("run `{next}`, or give a longer --timeout"),
            problems: self.problems,
        }
    }
}
