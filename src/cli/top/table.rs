//! The rows of `top`, which a screen and a pipe share.

use std::cmp::Ordering;
use std::iter;

use itertools::Itertools;

use crate::cli::output::{RED, YELLOW, milliseconds, paint};
use crate::model::text::printable;
use crate::model::{Figures, ObjectId, ObjectKind, ObjectRow, State, TopFrame};

const STATE_WIDTH: usize = 8;
const FIGURE_WIDTH: usize = 6;
/// The width of a line without its name.
pub const FIXED_WIDTH: usize = 2 + STATE_WIDTH + 5 * (1 + FIGURE_WIDTH);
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

/// The name is one that commands take, with no more parts than are needed to tell the rows apart.
fn name_of(id: &ObjectId, with_cluster: bool) -> String {
    let (kind, cluster, object) = (id.kind.prefix(), &id.cluster, &id.object);
    printable(&match (&*object.namespace, with_cluster) {
        ("", true) => format!("{kind}/{cluster}/<unmatched>"),
        ("", false) => format!("{kind}/<unmatched>"),
        (_, true) => id.to_string(),
        ("default", false) => format!("{kind}/{}", object.name),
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

pub fn header(name_width: usize) -> String {
    let figures =
        ["CONN/S", "REQ/S", "ERR/S", "P50", "P99"].map(|title| format!("{title:>FIGURE_WIDTH$}"));
    format!("{:<name_width$}  {:<STATE_WIDTH$} {}", "NAME", "STATE", figures.join(" "))
}

impl Row {
    pub fn line(&self, name_width: usize, colour: bool) -> String {
        let Figures { connections, requests, errors, p50, p99 } = self.figures;
        let cell =
            |text: Option<String>| format!("{:>FIGURE_WIDTH$}", text.as_deref().unwrap_or(UNKNOWN));
        let [connections, requests, errors] =
            [connections, requests, errors].map(|own| cell(own.map(rate)));
        let [p50, p99] = [p50, p99].map(|time| cell(time.map(milliseconds)));
        let errors = paint(&errors, RED, colour && self.has_errors());

        let state = self.state.map_or(UNKNOWN.to_owned(), |state| state.to_string());
        let style = if self.state == Some(State::Failing) { RED } else { YELLOW };
        let stands_out = self.state.is_some_and(|state| state != State::Ready);
        let state = paint(&format!("{state:<STATE_WIDTH$}"), style, colour && stands_out);
        let name = abbreviate(&self.name, name_width);
        format!("{name:<name_width$}  {state} {connections} {requests} {errors} {p50} {p99}")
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
