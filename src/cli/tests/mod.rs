//! The commands' screens and decisions, from reports that are made by hand.

mod help;
mod reference;
mod reports;
mod screens;
mod urls;

use super::args::Command;
use super::output::Screen;
use super::parse::parse;

const SCREEN: Screen = Screen { width: 80, colour: false };

fn command(line: &str) -> Command {
    let words = ["kindlb"].into_iter().chain(line.split_whitespace());
    parse(words.map(Into::into)).unwrap().command.unwrap()
}

#[track_caller]
fn assert_fits(text: &str) {
    for line in text.lines() {
        assert!(textwrap::core::display_width(line) <= SCREEN.width, "too wide: {line}");
    }
}
