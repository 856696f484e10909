//! The findings of `kindlb doctor`.

use std::fmt::Display;
use std::io;

use serde::Serialize;

use crate::error::{describe, remedy};

/// The output of `kindlb doctor -o json`, so fields may be added to and never changed.
#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    pub ok: bool,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub hop: &'static str,
    /// A network, a cluster, `CLUSTER/NAMESPACE/NAME`, a route, a host, a URL, or nothing for the machine.
    pub subject: String,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub status: Status,
    pub detail: String,
    pub help: Option<String>,
    /// The hop does not fail, but `detail` is worth the user's attention.
    pub warning: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The hop could not be checked from here.
    Skipped,
    Failed,
}

impl Finding {
    pub fn is_problem(&self) -> bool {
        self.warning || self.status == Status::Failed
    }

    pub(super) fn ok(detail: impl Into<String>) -> Self {
        Self { status: Status::Ok, detail: detail.into(), help: None, warning: false }
    }

    pub(super) fn warning(detail: impl Into<String>, help: Option<String>) -> Self {
        Self { help, warning: true, ..Self::ok(detail) }
    }

    pub(super) fn skipped(why: impl Into<String>) -> Self {
        Self { status: Status::Skipped, ..Self::ok(why) }
    }

    pub(super) fn failed(detail: impl Into<String>, help: impl Into<String>) -> Self {
        Self { status: Status::Failed, help: Some(help.into()), ..Self::ok(detail) }
    }

    pub(super) fn of_error(error: &anyhow::Error) -> Self {
        Self { status: Status::Failed, help: remedy(error), ..Self::ok(describe(error)) }
    }

    /// The hop cannot be checked, and the later ones may still show that all works.
    pub(super) fn of_unlisted_interfaces(error: &io::Error) -> Self {
        let detail = format!("not checked, because the interfaces cannot be listed: {error}");
        let help = "run `kindlb doctor` outside the sandbox that forbids it";
        Self { status: Status::Skipped, ..Self::warning(detail, Some(help.to_owned())) }
    }
}

impl Diagnosis {
    pub(super) fn has_failure(&self) -> bool {
        self.checks.iter().any(|check| check.finding.status == Status::Failed)
    }

    /// Yields what the failures and the warnings say.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        let findings = self.checks.iter().map(|check| &check.finding);
        let problems = findings.filter(|own| own.is_problem());
        problems.flat_map(|own| [Some(&*own.detail), own.help.as_deref()]).flatten()
    }

    /// Records a finding. Returns `None` if it failed, so that `?` skips the later hops.
    pub(super) fn note(
        &mut self,
        hop: &'static str,
        subject: impl Display,
        finding: Finding,
    ) -> Option<()> {
        let passed = finding.status != Status::Failed;
        self.checks.push(Check { hop, subject: subject.to_string(), finding });
        passed.then_some(())
    }
}
