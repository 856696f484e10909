//! Errors for people: what failed and why, then what to do about it.

use std::fmt;

use crate::model::Failure;
use crate::model::text::printable;

pub fn failure(what: impl fmt::Display, help: impl fmt::Display) -> anyhow::Error {
    Failure::new(what, help).into()
}

/// Copies what an error says into a value that can be kept and compared.
pub fn to_failure(error: &anyhow::Error) -> Failure {
    Failure::new(describe(error), remedy(error).unwrap_or_default())
}

/// Puts the error and all its causes on one line.
pub fn describe(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain().map(ToString::to_string) {
        // Many libraries repeat their source in their own message.
        if !text.contains(&cause) {
            text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
        }
    }
    printable(&text)
}

pub fn remedy(error: &anyhow::Error) -> Option<String> {
    error
        .downcast_ref::<Failure>()
        .map(|failure| printable(&failure.help))
        .filter(|help| !help.is_empty())
}

/// Puts the error and its remedy on one line, for a log or an Event.
pub fn explain(error: &anyhow::Error) -> String {
    to_failure(error).explain()
}

/// Logs a recurring warning only when its text changes, so that retries stay quiet.
#[derive(Default)]
pub struct WarnOnce(Option<String>);

impl WarnOnce {
    pub fn raise(&mut self, text: String) {
        if self.0.as_ref() != Some(&text) {
            tracing::warn!("{text}");
            self.0 = Some(text);
        }
    }

    /// Returns whether a warning was raised.
    pub fn clear(&mut self) -> bool {
        self.0.take().is_some()
    }

    /// Raises or clears the warning, as the outcome says.
    pub fn track<T>(&mut self, outcome: anyhow::Result<T>) -> Option<T> {
        match &outcome {
            Ok(_) => self.0 = None,
            Err(error) => self.raise(explain(error)),
        }
        outcome.ok()
    }

    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }
}
