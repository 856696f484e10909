//! The rows of `top`, which a screen and a pipe share.

use std::cmp::Ordering;
use std::iter;

use itertools::Itertools;

use crate::cli::output::{RED, milliseconds, paint};
use crate::cli::render::problems::style_of;
use crate::model::text::printable;
use crate::model::{Figures, ObjectId, ObjectKind, ObjectRow, State, TopFrame};

const STATE_WIDTH: usize = 8;
const FIGURE_WIDTH: usize = 6;
const TITLES: [&str; 5] = ["CONN/S", "REQ/S", "ERR/S", "P50", "P99"];
/// Beyond this, figures give way instead.
const NARROWEST_NAME: usize = 12;
const UNKNOWN: &str = "-";

pub struct Table {
    pub groups: Vec<Group>,
    /// Why the named objects are not ready.
    pub messages: Vec<String>,
    /// What cannot be known, and why.
    pub notes: Vec<String>,
}

pub struct Group {
    pub object: Row,
    pub backends: Vec<Row>,
}

pub struct Row {
    name: String,
    state: Option<State>,
    figures: Figures,
}

impl Table {
    pub fn of(frame: &TopFrame) -> Self {
        let with_cluster = !frame.objects.iter().map(|row| &row.id.cluster).all_equal();
        let (mut groups, mut messages) = (Vec::new(), Vec::new());
        for ObjectRow { id, state, figures, detail } in &frame.objects {
            let name = name_of(id, with_cluster);
            let message = detail.as_ref().and_then(|detail| detail.message.as_ref());
            messages.extend(message.map(|message| printable(&format!("{name}: {message}"))));
            let backends = detail.iter().flat_map(|detail| &detail.backends).map(|backend| Row {
                name: format!("  {}", printable(&backend.name)),
                state: Some(backend.state),
                figures: backend.figures,
            });
            let object = Row { name, state: *state, figures: *figures };
            groups.push(Group { object, backends: backends.collect() });
        }
        Self { groups, messages, notes: notes(frame) }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.groups.iter().flat_map(|group| iter::once(&group.object).chain(&group.backends))
    }

    pub fn name_width(&self) -> usize {
        let widths = self.rows().map(|row| row.name.chars().count());
        widths.fold("NAME".len(), usize::max)
    }
}

/// The name is one that commands take. It has the cluster only if there are several.
fn name_of(id: &ObjectId, with_cluster: bool) -> String {
    let (kind, cluster, object) = (id.kind.prefix(), &id.cluster, &id.object);
    printable(&match (&*object.namespace, with_cluster) {
        ("", true) => format!("{kind}/{cluster}/<unmatched>"),
        ("", false) => format!("{kind}/<unmatched>"),
        (_, true) => id.to_string(),
        (_, false) => format!("{kind}/{object}"),
    })
}

fn notes(frame: &TopFrame) -> Vec<String> {
    let any = |is_so: fn(&ObjectRow) -> bool| frame.objects.iter().any(is_so);
    let notes = [
        (frame.objects.is_empty(), "There is no Service, Gateway or Ingress to show."),
        (
            any(|row| row.id.kind == ObjectKind::SERVICE),
            "A Service has no requests or times: the kernel counts only its connections.",
        ),
        (
            any(|row| row.detail.as_ref().is_some_and(|detail| detail.backends_are_nodes)),
            "Its backends are nodes. To see each pod, annotate it with kindlb.dev/mode=pod.",
        ),
        (
            any(|row| row.id.kind.is_route() && !row.id.is_opaque()),
            "A route's pods are listed from their first request on.",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

#[derive(Clone, Copy)]
pub struct Columns {
    name_width: usize,
    figures: usize,
}

impl Columns {
    pub fn all(name_width: usize) -> Self {
        Self { name_width, figures: TITLES.len() }
    }

    /// Leaves out whole columns, because half a number would mislead.
    pub fn within(width: usize, longest_name: usize) -> Self {
        let room = width.saturating_sub("  ".len() + STATE_WIDTH);
        let figures = (room.saturating_sub(NARROWEST_NAME) / (1 + FIGURE_WIDTH)).min(TITLES.len());
        Self { name_width: longest_name.min(room - figures * (1 + FIGURE_WIDTH)), figures }
    }

    pub fn header(self) -> String {
        let titles = TITLES.map(|title| format!("{title:>FIGURE_WIDTH$}"));
        self.line("NAME", &format!("{:<STATE_WIDTH$}", "STATE"), &titles)
    }

    /// The state and the figures are already padded, because they may have colours.
    fn line(self, name: &str, state: &str, figures: &[String]) -> String {
        let (name, width) = (abbreviate(name, self.name_width), self.name_width);
        format!("{name:<width$}  {state} {}", figures[..self.figures].join(" "))
    }
}

impl Row {
    pub fn line(&self, columns: Columns, colour: bool) -> String {
        let Figures { connections, requests, errors, p50, p99 } = self.figures;
        let cell =
            |text: Option<String>| format!("{:>FIGURE_WIDTH$}", text.as_deref().unwrap_or(UNKNOWN));
        let [connections, requests, errors] =
            [connections, requests, errors].map(|own| cell(own.map(rate)));
        let [p50, p99] = [p50, p99].map(|time| cell(time.map(milliseconds)));
        let errors = paint(&errors, RED, colour && self.has_errors());

        let state = self.state.map_or(UNKNOWN.to_owned(), |state| state.to_string());
        let style = self.state.map(style_of).unwrap_or_default();
        let state = paint(&format!("{state:<STATE_WIDTH$}"), style, colour);
        columns.line(&self.name, &state, &[connections, requests, errors, p50, p99])
    }

    fn has_errors(&self) -> bool {
        self.figures.errors.is_some_and(|rate| rate > 0.0)
    }

    /// Puts the broken first, and then the busiest.
    pub fn by_urgency(&self, other: &Self) -> Ordering {
        let is_broken = |row: &Self| {
            row.has_errors() || matches!(row.state, Some(State::Failing | State::Degraded))
        };
        let load = |row: &Self| {
            row.figures.connections.unwrap_or(0.0) + row.figures.requests.unwrap_or(0.0)
        };
        is_broken(other).cmp(&is_broken(self)).then(load(other).total_cmp(&load(self)))
    }
}

fn rate(per_second: f64) -> String {
    match per_second {
        ..=0.0 => "0".to_owned(),
        ..9.95 => format!("{:.1}", per_second.max(0.1)),
        ..999_999.5 => format!("{per_second:.0}"),
        _ => format!("{:.1}M", per_second / 1e6),
    }
}

/// Cuts out the middle, because the pods of a Deployment differ only at the end.
fn abbreviate(name: &str, width: usize) -> String {
    let length = name.chars().count();
    if length <= width {
        return name.to_owned();
    }
    let (head, tail) = (width.saturating_sub(1) / 2, width / 2);
    name.chars().take(head).chain(['~']).chain(name.chars().skip(length - tail)).collect()
}
