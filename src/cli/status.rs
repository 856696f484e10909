//! `kindlb status`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;

use super::args::{StatusFlags, StatusFormat};
use super::entries::{add_urls, entries};
use super::flags::Flags;
use super::output::{Screen, json, write_result};
use super::render::{details, status, wide};
use super::{running, selection};
use crate::error::explain;
use crate::model::{Report, Scope};

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub async fn once(query: &StatusFlags) -> Result<String> {
    let daemon = running::find().await?;
    let mut report = daemon.report().await?;
    match Flags::of_daemon(&daemon.identity) {
        Ok(flags) => report.flags = flags.words(),
        Err(error) => tracing::warn!("{error}"),
    }
    report.log = daemon.identity.launch.log;
    render(report, &query.scope.scope(), query, Screen::of(&io::stdout()))
}

pub(super) fn render(
    mut report: Report,
    scope: &Scope,
    query: &StatusFlags,
    screen: Screen,
) -> Result<String> {
    // A route's URL comes from its Gateway, which may be out of scope.
    let mut entries = entries(&report);
    add_urls(&mut report, &entries);
    if let Some(name) = &query.name {
        let found = selection::find(&report, scope, name)?;
        selection::keep_objects(&mut report, &found.objects);
        entries.retain(|entry| found.objects.contains(&entry.id));
    } else {
        selection::keep_scope(&mut report, scope)?;
        entries.retain(|entry| scope.contains(&entry.id));
    }
    Ok(match (query.output, &query.name) {
        (StatusFormat::Json, _) => json(&report)?,
        (StatusFormat::Wide, None) => wide::render(&report, &entries, scope, screen),
        (StatusFormat::Wide, Some(_)) => {
            let unlimited = Screen { width: usize::MAX, ..screen };
            wide::render(&report, &entries, scope, screen)
                + &details::render(&report, &entries, unlimited)
        }
        (StatusFormat::Text, None) => status::list(&report, &entries, scope, screen),
        (StatusFormat::Text, Some(_)) => status::named(&report, &entries, screen),
    })
}

/// Keeps polling through restarts and until the object exists. Returns only when standard output closes.
pub async fn watch(query: &StatusFlags) -> Result<()> {
    let is_screen = query.output != StatusFormat::Json && io::stdout().is_terminal();
    let before_each = if is_screen { CLEAR_SCREEN } else { "" };
    let mut shown = None;
    loop {
        let found = once(query).await.map_err(|error| explain(&error));
        match &found {
            _ if shown.as_ref() == Some(&found) => {}
            Ok(text) => write_result(format!("{before_each}{text}\n"))?,
            Err(error) => tracing::warn!("{error}"),
        }
        shown = Some(found);
        tokio::time::sleep(REFRESH).await;
    }
}
