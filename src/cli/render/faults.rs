//! The faults of a report.

use std::time::Duration;

use super::layout;
use crate::cli::entries::name_in;
use crate::cli::output::Screen;
use crate::model::text::printable;
use crate::model::{FaultReport, Report, spell_duration};

pub fn target_of(fault: &FaultReport, report: &Report) -> String {
    fault.target().map_or_else(|| fault.name.clone(), |target| name_in(report, &target))
}

fn time_left(fault: &FaultReport) -> String {
    spell_duration(Duration::from_secs(fault.seconds_left))
}

/// Says what the fault does, and how to end it.
pub fn describe(fault: &FaultReport) -> String {
    let what = format!("{}, for {} more", fault.fault, time_left(fault));
    match &fault.problem {
        Some(problem) => format!("{what}, and not in force now: {problem}"),
        None => format!("{what}; `kindlb fault --clear` ends it"),
    }
}

pub fn table(report: &Report, screen: Screen) -> String {
    if report.faults.is_empty() {
        return "No fault is set.\n".to_owned();
    }
    let row = |fault: &FaultReport| {
        let what = match &fault.problem {
            Some(problem) => format!("{} (not in force: {problem})", fault.fault),
            None => fault.fault.clone(),
        };
        [target_of(fault, report), time_left(fault), what].map(|own| own.as_str().into()).into()
    };
    layout::table(&["NAME", "ENDS IN", "FAULT"], report.faults.iter().map(row).collect(), screen)
}

pub fn cleared(report: &Report) -> String {
    if report.faults.is_empty() {
        return "No fault was set.\n".to_owned();
    }
    let line = |own: &FaultReport| {
        printable(&format!("{}: ended {}", target_of(own, report), own.fault)) + "\n"
    };
    report.faults.iter().map(line).collect()
}
