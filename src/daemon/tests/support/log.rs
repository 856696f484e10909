//! Keeps what kindlb logs on this thread, in the words of its text format.

use std::cell::RefCell;
use std::fmt;
use std::sync::Once;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

thread_local! {
    static LINES: RefCell<Vec<String>> = RefCell::default();
}

/// The subscriber is global, because tracing caches for all threads whether a line is wanted.
pub fn start() {
    static INSTALL: Once = Once::new();
    let filter = Targets::new().with_target("kindlb", Level::DEBUG);
    INSTALL.call_once(|| tracing_subscriber::registry().with(Recorder).with(filter).init());
    LINES.take();
}

/// Returns the lines so far, without those at the debug level.
pub fn lines() -> Vec<String> {
    LINES.with_borrow(Clone::clone)
}

pub fn count(text: &str) -> usize {
    lines().iter().filter(|line| line.contains(text)).count()
}

struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut line = String::from(match level {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        });
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| line += &format!("{value:?}"));
        // The output of a test is shown when it fails.
        println!("{line}");
        if level <= Level::INFO {
            LINES.with_borrow_mut(|lines| lines.push(line));
        }
    }
}
