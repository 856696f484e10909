//! Fits one frame of `top` on a screen.

use anstyle::Style;

use super::table::{Columns, Row, Table};
use crate::cli::output::{DIM, YELLOW, paint};
use crate::cli::render::layout;
use crate::model::TopFrame;

const MESSAGE_LINES: usize = 3;
/// On a lower screen, messages and notes give way to rows.
const LINES_FOR_PROSE: usize = 12;

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub lines: usize,
}

pub fn render(frame: &TopFrame, size: Size, colour: bool) -> Vec<String> {
    // Some terminals erase the last column along with the rest of a full line.
    let width = size.columns.saturating_sub(1).max(1);
    let mut table = Table::of(frame);
    let columns = Columns::within(width, table.name_width());

    let period = match frame.seconds {
        ..=0.0 => "measuring".to_owned(),
        seconds => format!("the last {seconds:.0} s"),
    };
    let mut lines = vec![format!("kindlb top: {period}; q quits")];
    let mut footer = Vec::new();
    if size.lines >= LINES_FOR_PROSE {
        lines.extend(wrap(&table.messages, width).iter().map(|line| paint(line, YELLOW, colour)));
        lines.push(String::new());
        footer.extend(wrap(&table.notes, width).iter().map(|line| paint(line, DIM, colour)));
    }
    lines.push(paint(&columns.header(), Style::new().bold(), colour));

    let (room, count) =
        (size.lines.saturating_sub(lines.len() + footer.len()), table.rows().count());
    table.groups.sort_by(|one, other| one.object.by_urgency(&other.object));
    let shown = if count > room { room.saturating_sub(1) } else { count };
    // Pods take about equal shares, so ranking them would only make them jump.
    if shown < count {
        table.groups.iter_mut().for_each(|group| group.backends.sort_by(Row::by_urgency));
    }
    lines.extend(table.rows().take(shown).map(|row| row.line(columns, colour)));
    if shown < count {
        lines.push(format!("and {} more; the broken and the busiest come first", count - shown));
    }
    lines.resize(size.lines.saturating_sub(footer.len()), String::new());
    lines.extend(footer);
    lines
}

fn wrap(texts: &[String], width: usize) -> Vec<String> {
    let wrapped: String = texts.iter().map(|text| layout::wrap(text, "", width)).collect();
    let mut lines: Vec<String> = wrapped.lines().map(str::to_owned).collect();
    if lines.len() > MESSAGE_LINES {
        lines.truncate(MESSAGE_LINES - 1);
        lines.push("...".to_owned());
    }
    lines
}
