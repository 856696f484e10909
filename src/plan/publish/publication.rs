//! The Events and the lines for the log that are due.

use std::collections::BTreeMap;

use crate::model::text::join_first;
use crate::model::{Event, Owner, Problem};

#[derive(Debug, Default)]
pub struct Publication {
    pub events: Vec<Event>,
    pub notices: Vec<Notice>,
    /// Each change of state, with the names of the objects that it has come to.
    states: BTreeMap<Notice, Vec<String>>,
}

/// A line for the log.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    Debug(String),
    Info(String),
    Warning(String),
}

impl Publication {
    pub(super) fn warn(&mut self, owner: &Owner, uid: &str, problem: &Problem) {
        self.log_warning(owner, problem);
        self.events.push(Event::warning(owner, uid, problem));
    }

    pub(super) fn log_warning(&mut self, owner: &Owner, problem: &Problem) {
        self.notices.push(Notice::Warning(format!("{}: {}", owner.log_name(), problem.message)));
    }

    pub(super) fn note_state(&mut self, name: String, change: Notice) {
        self.states.entry(change).or_default().push(name);
    }

    /// One cause can fail a thousand objects at once, and then gets one line.
    pub(super) fn log_states(&mut self) {
        for (mut notice, names) in std::mem::take(&mut self.states) {
            let (Notice::Debug(line) | Notice::Info(line) | Notice::Warning(line)) = &mut notice;
            *line = format!("{}: {line}", join_first(3, names, ", "));
            self.notices.push(notice);
        }
    }
}
