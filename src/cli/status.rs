//! `kindlb status`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;

use super::args::{Format, StatusFlags};
use super::flags::Flags;
use super::output::{Pipe, write_result};
use super::{render, running, selection};
use crate::error::explain;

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
    let scope = query.scope.scope();
    selection::keep_scope(&mut report, &scope)?;
    let Some(pattern) = &query.name else {
        return query.output.render(&report, || render::status(&report));
    };
    let found = selection::find(&report, &scope, pattern)?;
    selection::keep_objects(&mut report, &found.objects);
    let owners = found.objects.iter().filter_map(|id| id.owner());
    let backends: String = owners.map(|owner| render::backends(&report, &owner)).collect();
    query.output.render(&report, || render::status(&report) + &backends)
}

/// Keeps polling through restarts and until the object exists. Returns only when standard output closes.
pub async fn watch(query: &StatusFlags) -> Result<()> {
    let is_screen = query.output == Format::Text && io::stdout().is_terminal();
    let before_each = if is_screen { CLEAR_SCREEN } else { "" };
    let mut shown = None;
    loop {
        let found = once(query).await.map_err(|error| explain(&error));
        match &found {
            _ if shown.as_ref() == Some(&found) => {}
            Ok(text) => {
                if write_result(format!("{before_each}{text}\n"))? == Pipe::Closed {
                    return Ok(());
                }
            }
            Err(error) => tracing::warn!("{error}"),
        }
        shown = Some(found);
        tokio::time::sleep(REFRESH).await;
    }
}
