//! `kindlb status`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;

use super::args::Output;
use super::flags::Flags;
use super::output::{Pipe, write_result};
use super::{render, running, selection};
use crate::error::explain;
use crate::model::NamePattern;

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub struct Query {
    pub name: Option<NamePattern>,
    pub clusters: Vec<String>,
    pub output: Output,
}

pub async fn once(query: &Query) -> Result<String> {
    let daemon = running::find().await?;
    let mut report = daemon.report().await?;
    report.flags = Flags::of_daemon(&daemon.identity).map_or_else(
        |error| {
            tracing::warn!("{error}");
            Vec::new()
        },
        |flags| flags.words(),
    );
    report.log = daemon.identity.launch.log;
    selection::keep_clusters(&mut report, &query.clusters)?;
    let Some(pattern) = &query.name else {
        return query.output.format(&report, || render::status(&report));
    };
    let owner = selection::find(&report, pattern)?;
    selection::keep_one(&mut report, &owner)?;
    query.output.format(&report, || render::status(&report) + &render::backends(&report, &owner))
}

/// Keeps polling through restarts and until the object exists. Returns only when standard output closes.
pub async fn watch(query: &Query) -> Result<()> {
    let before_each = match query.output {
        Output::Text if io::stdout().is_terminal() => CLEAR_SCREEN,
        Output::Text | Output::Json => "",
    };
    let mut shown = None;
    loop {
        let found = once(query).await.map_err(|error| explain(&error));
        if shown.as_ref() != Some(&found) {
            match &found {
                Ok(text) => {
                    if write_result(format!("{before_each}{text}\n").as_bytes())? == Pipe::Closed {
                        return Ok(());
                    }
                }
                Err(error) => tracing::warn!("{error}"),
            }
        }
        shown = Some(found);
        tokio::time::sleep(REFRESH).await;
    }
}
