//! Fits text and tables to a width. All text is escaped here, so that none can steer a terminal.

use anstyle::Style;
use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

use crate::cli::output::{Screen, paint};
use crate::model::text::printable;

const GAP: usize = 2;
/// The last column has room for a state. A sentence there does not narrow the other columns.
const LAST_COLUMN: usize = "degraded".len();
pub const INDENT: &str = "  ";
const NO_BREAK_SPACE: &str = "\u{a0}";

/// Returns whole lines, each of which begins with `indent`.
pub fn wrap(text: &str, indent: &str, width: usize) -> String {
    wrap_after(indent, text, indent, width)
}

/// As [`wrap`], but the first line begins with `label`.
pub fn wrap_after(label: &str, text: &str, indent: &str, width: usize) -> String {
    // A command in backticks stays on one line if it can, so that it can be copied.
    let room = width.saturating_sub(indent.len() + "``;".len());
    let text = printable(text);
    let parts = text.split('`').enumerate().map(|(position, part)| {
        let is_command = position % 2 == 1 && display_width(part) <= room;
        if is_command { part.replace(' ', NO_BREAK_SPACE) } else { part.to_owned() }
    });
    let options = Options::new(width)
        .initial_indent(label)
        .subsequent_indent(indent)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(&Vec::from_iter(parts).join("`"), options).replace(NO_BREAK_SPACE, " ") + "\n"
}

/// Cuts the text to one line.
pub fn truncate(text: &str, width: usize) -> String {
    let mut line = printable(text);
    if display_width(&line) > width {
        line = line.chars().take(width).collect();
        while display_width(&line) + "...".len() > width && line.pop().is_some() {}
        line += "...";
    }
    line
}

pub struct Cell {
    text: String,
    style: Option<Style>,
}

impl Cell {
    pub fn styled(text: &str, style: Style) -> Self {
        Self { style: Some(style), ..text.into() }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self { text: printable(text), style: None }
    }
}

/// No cell is cut, because names and URLs get copied. As in `df`, a cell that is too wide for its
/// column pushes the rest of its row to the next line.
pub fn table(header: &[&str], rows: Vec<Vec<Cell>>, screen: Screen) -> String {
    let mut all = vec![header.iter().map(|title| Cell::from(*title)).collect()];
    all.extend(rows);
    let widths = column_widths(&all, screen.width);
    all.iter().map(|row| lay_out(row, &widths, screen)).collect()
}

/// Narrows the widest column to its next widest cell until all fit. The first row is the header.
fn column_widths(rows: &[Vec<Cell>], limit: usize) -> Vec<usize> {
    let choices_for = |column: usize| {
        let least = display_width(&rows[0][column].text);
        let most = if column + 1 == rows[0].len() { LAST_COLUMN } else { usize::MAX };
        let mut widths: Vec<usize> =
            rows.iter().map(|row| display_width(&row[column].text).min(most).max(least)).collect();
        widths.sort_unstable();
        widths.dedup();
        widths
    };
    let mut choices: Vec<Vec<usize>> = (0..rows[0].len()).map(choices_for).collect();
    loop {
        let widths: Vec<usize> = choices.iter().filter_map(|own| own.last().copied()).collect();
        let fits = widths.iter().sum::<usize>() + GAP * (widths.len() - 1) <= limit;
        let shrinkable = choices.iter_mut().filter(|own| own.len() > 1);
        match shrinkable.max_by_key(|own| own.last().copied()) {
            Some(widest) if !fits => drop(widest.pop()),
            _ => return widths,
        }
    }
}

fn lay_out(row: &[Cell], widths: &[usize], screen: Screen) -> String {
    let (mut text, mut used, mut start) = (String::new(), 0, 0);
    for (Cell { text: cell, style }, column_width) in row.iter().zip(widths) {
        let width = display_width(cell);
        let is_too_wide = start + width > screen.width;
        if used > 0 && (is_too_wide || used + GAP > start) {
            text.push('\n');
            used = 0;
        }
        if is_too_wide {
            text += &wrap_after(if start == 0 { "" } else { INDENT }, cell, INDENT, screen.width);
        } else {
            text += &" ".repeat(start - used);
            text += &style.map_or(cell.clone(), |style| paint(cell, style, screen.colour));
            used = start + width;
        }
        start += column_width + GAP;
    }
    if used > 0 { text + "\n" } else { text }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
