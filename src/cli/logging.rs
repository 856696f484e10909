//! The log: one line per event, on standard error.

use std::path::PathBuf;
use std::{fmt, fs, io};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use super::args::{Format, LogFlags};
use super::log_sinks::{BoundedFile, STANDARD_ERROR};
use super::output::{DIM, RED, YELLOW, has_colour, paint};
use crate::error::failure;
use crate::model::text::printable;
use crate::os;

/// With a `file`, the log goes there in place of standard error.
pub fn init(flags: &LogFlags, file: Option<PathBuf>) -> Result<()> {
    // Never enable the libraries' trace level, at which they print requests and bodies.
    let (ours, libraries) = match flags.verbosity {
        0 => (LevelFilter::WARN, LevelFilter::OFF),
        1 | 2 => (LevelFilter::INFO, LevelFilter::OFF),
        3 | 4 => (LevelFilter::DEBUG, LevelFilter::OFF),
        _ => (LevelFilter::TRACE, LevelFilter::INFO),
    };
    let log = Log {
        format: flags.log_format,
        colour: has_colour(&io::stderr()),
        file: file.and_then(|path| BoundedFile::open(path).ok()),
        dump: flags.enable_log_dumping.then(|| open_dump(flags)).transpose()?,
    };
    let filter = Targets::new().with_default(libraries).with_target("kindlb", ours);
    tracing_subscriber::registry().with(log).with(filter).init();
    Ok(())
}

fn open_dump(flags: &LogFlags) -> Result<BoundedFile> {
    let folder = flags.logs_dir.clone().map_or_else(os::state_folder, Ok)?;
    let path = folder.join("kindlb-dump.log");
    fs::create_dir_all(&folder).and_then(|()| BoundedFile::open(path.clone())).map_err(|error| {
        failure(format!("cannot write {}: {error}", path.display()), "choose another --logs-dir")
    })
}

struct Log {
    format: Format,
    colour: bool,
    /// The log of a daemon in the background, which is in memory on most machines.
    file: Option<BoundedFile>,
    dump: Option<BoundedFile>,
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        match &self.file {
            Some(file) => drop(file.write(&line(event, self.format, self.colour))),
            None => STANDARD_ERROR.write(line(event, self.format, self.colour)),
        }
        if let Some(dump) = &self.dump {
            dump.write(&line(event, self.format, false)).ok();
        }
    }
}

fn line(event: &Event<'_>, format: Format, colour: bool) -> String {
    let mut message = String::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
        "message" => message.insert_str(0, &format!("{value:?}")),
        name => message.push_str(&format!(" {name}={value:?}")),
    });
    // Escape here, so that no message can forge a log line or send terminal control codes.
    let message = printable(&message);
    let (level, time) = (*event.metadata().level(), format!("{:.3}", Timestamp::now()));
    if format == Format::Json {
        let level = level.as_str().to_ascii_lowercase();
        return format!("{}\n", json!({"time": time, "level": level, "message": message}));
    }
    let label = match level {
        Level::ERROR => paint("error: ", RED, colour),
        Level::WARN => paint("warning: ", YELLOW, colour),
        Level::INFO => String::new(),
        _ => paint("debug: ", DIM, colour),
    };
    format!("{} {label}{message}\n", paint(&time, DIM, colour))
}
