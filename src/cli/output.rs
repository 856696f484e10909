//! Standard output, and the colours of both streams.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::Serialize;

use crate::os;

pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();
pub const DIM: Style = Style::new().dimmed();

/// Unlike anstream's choice, this ignores CLICOLOR_FORCE, so a log file never gets escape codes.
pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && !anstyle_query::no_color()
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
        // A Windows console prints escape codes literally unless ANSI mode is enabled.
        && anstyle_query::windows::enable_ansi_colors() != Some(false)
}

/// The width for a pipe or a file, and for a terminal that does not say.
const USUAL_WIDTH: usize = 80;
/// No table can be laid out in less.
const LEAST_WIDTH: usize = 40;

pub fn width_of(stream: &impl IsTerminal) -> usize {
    let size = stream.is_terminal().then(crossterm::terminal::size).and_then(Result::ok);
    let columns = size.map(|(columns, _)| usize::from(columns)).filter(|columns| *columns > 0);
    columns.unwrap_or(USUAL_WIDTH)
}

/// What text is laid out for.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    pub width: usize,
    pub colour: bool,
}

impl Screen {
    pub fn of(stream: &impl IsTerminal) -> Self {
        Self { width: width_of(stream).max(LEAST_WIDTH), colour: has_colour(stream) }
    }
}

pub fn paint(text: &str, style: Style, colour: bool) -> String {
    if colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
}

pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

pub fn print(result: impl AsRef<[u8]>) -> Result<()> {
    write_result(result).or_else(unless_closed)
}

/// Fails also if the reader has exited, so that `?` ends a command that runs in [`until_closed`].
pub fn write_result(result: impl AsRef<[u8]>) -> Result<()> {
    let mut output = io::stdout();
    match output.write_all(result.as_ref()).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write the result"),
    }
}

/// A reader may exit, as `head` does. The user sees no error for that.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct Closed;

fn unless_closed(error: anyhow::Error) -> Result<()> {
    if error.is::<Closed>() { Ok(()) } else { Err(error) }
}

/// Ends a command that follows something once its reader has exited, as in `kindlb tap | head -1`.
/// A failed write would show that too, but there may never be another line.
pub async fn until_closed(command: impl Future<Output = Result<()>>) -> Result<()> {
    const POLL: Duration = Duration::from_millis(200);
    let mut command = std::pin::pin!(command);
    loop {
        match tokio::time::timeout(POLL, &mut command).await {
            Ok(outcome) => return outcome.or_else(unless_closed),
            Err(_) if os::has_lost_reader(&io::stdout()) => return Ok(()),
            Err(_) => {}
        }
    }
}

/// Writes a time in at most six columns.
pub fn milliseconds(time: f64) -> String {
    match time {
        ..0.995 => format!("{time:.2}ms"),
        ..9.95 => format!("{time:.1}ms"),
        ..999.5 => format!("{time:.0}ms"),
        ..99_950.0 => format!("{:.1}s", time / 1e3),
        _ => format!("{:.0}s", time / 1e3),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_has_exited_is_noticed_without_a_write() {
        let (reader, writer) = io::pipe().unwrap();
        assert!(!os::has_lost_reader(&writer));
        drop(reader);
        // A child that another test is starting has a copy of the reader for a moment.
        let is_noticed = |_| {
            std::thread::sleep(Duration::from_millis(10));
            os::has_lost_reader(&writer)
        };
        assert!((0..500).any(is_noticed));
    }
}
