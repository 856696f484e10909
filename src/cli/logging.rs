//! The log: one line per event, on standard error.

use std::fmt;
use std::fs;
use std::io;
use std::sync::Mutex;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::args::{LogFlags, LogFormat};
use super::log_sinks::{BoundedFile, standard_error};
use super::logs::LOG_VARIABLE;
use super::output::{DIM, RED, YELLOW, has_colour, paint};
use crate::error::failure;
use crate::model::text::printable;
use crate::os;

pub fn init(flags: &LogFlags) -> Result<()> {
    // Never enable the libraries' trace level, at which they print requests and bodies.
    let (ours, libraries) = match flags.verbosity {
        0 => (LevelFilter::WARN, LevelFilter::OFF),
        1 | 2 => (LevelFilter::INFO, LevelFilter::OFF),
        3 | 4 => (LevelFilter::DEBUG, LevelFilter::OFF),
        _ => (LevelFilter::TRACE, LevelFilter::INFO),
    };
    let line = Line { format: flags.log_format, colour: has_colour(&io::stderr()) };
    // `start` has sent standard error to this file, which is in memory on most machines.
    let own_log =
        std::env::var_os(LOG_VARIABLE).and_then(|path| BoundedFile::open(path.into()).ok());
    let writer = match own_log {
        Some(file) => BoxMakeWriter::new(Mutex::new(file)),
        None => BoxMakeWriter::new(standard_error),
    };
    let layer = tracing_subscriber::fmt::layer()
        .event_format(line)
        .with_writer(writer)
        .log_internal_errors(false);
    let filter = Targets::new().with_default(libraries).with_target("kindlb", ours);
    let dump = flags.enable_log_dumping.then(|| open_dump(flags)).transpose()?.map(|file| {
        let line = Line { format: flags.log_format, colour: false };
        tracing_subscriber::fmt::layer()
            .event_format(line)
            .with_writer(Mutex::new(file))
            .log_internal_errors(false)
    });
    tracing_subscriber::registry().with(layer).with(dump).with(filter).init();
    Ok(())
}

fn open_dump(flags: &LogFlags) -> Result<BoundedFile> {
    let folder = flags.logs_dir.clone().map_or_else(os::state_folder, Ok)?;
    let path = folder.join("kindlb-dump.log");
    fs::create_dir_all(&folder).and_then(|()| BoundedFile::open(path.clone())).map_err(|error| {
        failure(format!("cannot write {}: {error}", path.display()), "choose another --logs-dir")
    })
}

struct Line {
    format: LogFormat,
    colour: bool,
}

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => message.insert_str(0, &format!("{value:?}")),
            name => message.push_str(&format!(" {name}={value:?}")),
        });
        // Escape here, so that no message can forge a log line or send terminal control codes.
        let (message, level, now) =
            (printable(&message), *event.metadata().level(), Timestamp::now());
        if self.format == LogFormat::Json {
            let level = level.as_str().to_ascii_lowercase();
            return writeln!(
                writer,
                "{}",
                serde_json::json!({"time": format!("{now:.3}"), "level": level, "message": message})
            );
        }
        let label = match level {
            Level::ERROR => paint("error: ", RED, self.colour),
            Level::WARN => paint("warning: ", YELLOW, self.colour),
            Level::INFO => String::new(),
            _ => paint("debug: ", DIM, self.colour),
        };
        writeln!(writer, "{} {label}{message}", paint(&format!("{now:.3}"), DIM, self.colour))
    }
}
