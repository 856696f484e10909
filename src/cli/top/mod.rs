//! `kindlb top`.

mod screen;
mod table;
mod terminal;
#[cfg(test)]
mod tests;

use std::io;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;

use self::table::{Columns, Table};
use self::terminal::{Input, Terminal};
use super::args::TopFlags;
use super::log_sinks::STANDARD_ERROR;
use super::output::{has_colour, write_result};
use super::{running, selection};
use crate::control::{Feed, Peer};
use crate::model::{TopFrame, TopQuery, Watched};
use crate::os::StopSignals;

/// A screen's figures cover this many seconds, so that a single request can be seen and rows keep their places.
const SCREEN_SAMPLES: usize = 5;

pub async fn run(flags: &TopFlags) -> Result<()> {
    let daemon = running::find().await?;
    daemon.check_can_watch("top").await?;
    let watched = watched(&daemon, flags).await?;
    if !Terminal::is_available() {
        return print_lines(daemon.top(&TopQuery { watched, samples: 1 }).await?).await;
    }
    show_screens(daemon.top(&TopQuery { watched, samples: SCREEN_SAMPLES }).await?).await
}

async fn watched(daemon: &Peer, flags: &TopFlags) -> Result<Watched> {
    let (report, scope) = (daemon.report().await?, flags.scope.scope());
    let Some(pattern) = &flags.name else {
        selection::check_clusters(&report, &scope)?;
        return Ok(Watched::All { clusters: scope.clusters, namespace: scope.namespace });
    };
    Ok(Watched::Named(selection::find(&report, &scope, pattern)?.objects))
}

async fn show_screens(mut feed: Feed<TopFrame>) -> Result<()> {
    // A signal's default action would leave the terminal in raw mode.
    let mut signals = StopSignals::listen().context("cannot listen for signals")?;
    let mut terminal = Terminal::open().context("cannot take over the terminal")?;
    let (colour, mut frame) = (has_colour(&io::stdout()), None);
    loop {
        tokio::select! {
            next = feed.next() => frame = Some(next?),
            input = terminal.input() => if input == Input::Quit { return Ok(()) },
            () = signals.wait() => return Ok(()),
        }
        if let Some(frame) = &frame {
            let lines = screen::render(frame, terminal.size(), colour);
            terminal.draw(&lines).context("cannot draw on the terminal")?;
        }
    }
}

/// Prints each second's rows. The notes go to standard error, so that every line has the same columns.
async fn print_lines(mut feed: Feed<TopFrame>) -> Result<()> {
    let (mut name_width, mut notes) = (0, Vec::new());
    loop {
        let frame = feed.next().await?;
        let table = Table::of(&frame);
        let is_first = name_width == 0;
        name_width = name_width.max(table.name_width());
        let new_notes = [&table.messages[..], &table.notes].concat();
        for note in new_notes.iter().filter(|note| !notes.contains(*note)) {
            STANDARD_ERROR.write(format!("{note}\n"));
        }
        notes = new_notes;

        let columns = Columns::all(name_width);
        // The first frame has no figures yet.
        let text = if is_first {
            format!("{:<8}  {}\n", "TIME", columns.header())
        } else {
            let clock = Timestamp::now().strftime("%H:%M:%S").to_string();
            table.rows().map(|row| format!("{clock}  {}\n", row.line(columns, false))).collect()
        };
        write_result(text)?;
    }
}
