//! The Events and the lines for the log that are due.

use crate::model::{Event, Owner, Problem};

#[derive(Debug, Default)]
pub struct Publication {
    pub events: Vec<Event>,
    pub notices: Vec<Notice>,
}

/// A line for the log.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    Debug(String),
    Info(String),
    Warning(String),
}

impl Publication {
    pub(super) fn warn(&mut self, owner: &Owner, uid: &str, problem: &Problem) {
        self.notices.push(Notice::Warning(format!("{owner}: {}", problem.message)));
        self.events.push(Event::warning(owner, uid, problem));
    }
}
