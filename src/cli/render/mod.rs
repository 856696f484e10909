//! Reports and diagnoses as text for a terminal.

mod backends;
pub mod details;
pub mod layout;
pub mod problems;
pub mod status;
pub mod wide;

use std::fmt::Write;

use super::output::{CYAN, DIM, GREEN, RED, Screen, YELLOW, paint};
use crate::doctor::{Check, Diagnosis, Status};
use crate::model::text::printable;

/// Returns an error and its remedy, wrapped to the screen.
pub fn error(what: &str, help: &str, screen: Screen) -> String {
    let line = |label, style, text| {
        let label = paint(label, style, screen.colour) + " ";
        layout::wrap_after(&label, text, layout::INDENT, screen.width)
    };
    line("error:", RED, what) + &line("help:", CYAN, help)
}

pub fn diagnosis(diagnosis: &Diagnosis, colour: bool) -> String {
    let mut text = String::new();
    for Check { hop, subject, finding } in &diagnosis.checks {
        let label = match finding.status {
            Status::Ok if finding.warning => paint("warn", YELLOW, colour),
            Status::Ok => paint("ok  ", GREEN, colour),
            Status::Skipped => paint("skip", DIM, colour),
            Status::Failed => paint("FAIL", RED, colour),
        };
        let subject = if subject.is_empty() { String::new() } else { format!("{subject}: ") };
        let detail = printable(&(subject + &finding.detail));
        _ = writeln!(text, "{label}  {hop:<10}  {detail}");
        if let Some(help) = &finding.help {
            _ = writeln!(text, "      {}       {}", paint("help:", CYAN, colour), printable(help));
        }
    }
    text
}
