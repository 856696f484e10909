//! Reports and diagnoses as text for a terminal.

mod backends;
pub mod details;
pub mod diagnosis;
pub mod faults;
pub mod layout;
pub mod problems;
pub mod status;
pub mod wide;

use super::output::{CYAN, RED, Screen, paint};

/// Returns an error and its remedy, wrapped to the screen.
pub fn error(what: &str, help: &str, screen: Screen) -> String {
    let line = |label, style, text| {
        let label = paint(label, style, screen.colour) + " ";
        layout::wrap_after(&label, text, layout::INDENT, screen.width)
    };
    line("error:", RED, what) + &line("help:", CYAN, help)
}
