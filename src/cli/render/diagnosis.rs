//! The findings of `doctor` as text for a terminal.

use itertools::Itertools;

use super::layout::{wrap, wrap_after};
use crate::cli::output::{CYAN, DIM, GREEN, RED, Screen, YELLOW, paint};
use crate::doctor::{Check, Diagnosis, Finding, Status};
use crate::model::text::join_first;

const UNDER_HOP: &str = "      ";
const UNDER_SUBJECT: &str = "                   ";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hops {
    Problems,
    All,
}

pub fn render(diagnosis: &Diagnosis, hops: Hops, screen: Screen) -> String {
    let mut text = String::new();
    for group in groups(&diagnosis.checks) {
        if hops == Hops::All || group[0].finding.is_problem() {
            text += &entry(&group, screen);
        }
    }
    if !text.is_empty() {
        text.push('\n');
    }
    text + &summary(&diagnosis.checks, hops) + "\n"
}

/// A problem that several objects share is said once.
fn groups<'a>(checks: &'a [Check]) -> Vec<Vec<&'a Check>> {
    let cause = |check: &&'a Check| (check.hop, check.finding.warning, &check.finding.detail);
    let problems = checks.iter().filter(|check| check.finding.is_problem());
    let mut shared = problems.into_group_map_by(cause);
    let group_at = |check: &'a Check| match check.finding.is_problem() {
        true => shared.remove(&cause(&check)),
        false => Some(vec![check]),
    };
    checks.iter().filter_map(group_at).collect()
}

fn entry(group: &[&Check], screen: Screen) -> String {
    let Check { hop, finding, .. } = group[0];
    let (label, style) = match finding.status {
        Status::Failed => ("FAIL", RED),
        _ if finding.warning => ("warn", YELLOW),
        Status::Ok => ("ok  ", GREEN),
        Status::Skipped => ("skip", DIM),
    };
    let subject = join_first(3, group.iter().map(|check| &check.subject).unique(), ", ");
    let head = format!("{}  {hop:<11}  ", paint(label, style, screen.colour));
    let after_head = |text: &str| wrap_after(&head, text, UNDER_SUBJECT, screen.width);
    let mut text = match subject.as_str() {
        "" => after_head(&finding.detail),
        _ => after_head(&format!("{subject}: {}", finding.detail)),
    };
    // A long finding gets the whole width, below its subject.
    if text.lines().count() > 1 && !subject.is_empty() {
        text = after_head(&subject) + &wrap(&finding.detail, UNDER_HOP, screen.width);
    }
    if let Some(help) = &finding.help {
        let label = format!("{UNDER_HOP}{} ", paint("help:", CYAN, screen.colour));
        text += &wrap_after(&label, help, UNDER_HOP, screen.width);
    }
    text
}

fn summary(checks: &[Check], hops: Hops) -> String {
    let count =
        |wanted: fn(&Finding) -> bool| checks.iter().filter(|own| wanted(&own.finding)).count();
    let failed = count(|finding| finding.status == Status::Failed);
    let warnings = count(|finding| finding.warning);
    let passed = count(|finding| finding.status == Status::Ok && !finding.warning);
    let skipped = checks.len() - failed - warnings - passed;
    let counts = [
        (failed, "failed"),
        (warnings, if warnings == 1 { "warning" } else { "warnings" }),
        (passed, "passed"),
        (skipped, "skipped"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let counts = counts.map(|(count, word)| format!("{count} {word}")).join(", ");
    let verdict = if failed + warnings == 0 { "nothing is wrong: " } else { "" };
    let next = if hops == Hops::All { "" } else { "; --all shows each hop" };
    format!("{verdict}{counts}{next}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(label: &str, hop: &'static str, subject: &str, detail: &str, help: &str) -> Check {
        let status = match label {
            "FAIL" => Status::Failed,
            "skip" => Status::Skipped,
            _ => Status::Ok,
        };
        let help = (!help.is_empty()).then(|| help.to_owned());
        let finding = Finding { status, detail: detail.into(), help, warning: label == "warn" };
        Check { hop, subject: subject.into(), finding }
    }

    fn healthy() -> Vec<Check> {
        vec![
            check("ok", "engine", "", "Docker 28.5 at unix:///var/run/docker.sock", ""),
            check("skip", "kernel", "", "only root on Linux can try this machine's nftables", ""),
            check("ok", "service", "kind/default/web", "LoadBalancer at 172.18.246.137", ""),
            check(
                "ok",
                "certificate",
                "shop.test",
                "it is valid for this host, and this machine trusts it",
                "",
            ),
        ]
    }

    fn broken() -> Vec<Check> {
        let describe = "see `kubectl --context kind-kind -n default describe httproute shop`";
        let slices = "check its EndpointSlices: `kubectl --context kind-kind -n default get endpointslices -l kubernetes.io/service-name=db`";
        let misspelt = "it is failing: rule 0: there is no Service default/wbe, so each request gets 500; did you mean web?";
        let mut checks = healthy();
        checks.extend([
            check("FAIL", "endpoints", "kind/default/db", "it has no endpoint", slices),
            check("FAIL", "route", "httproute/kind/default/shop", misspelt, describe),
            check("warn", "request", "http://shop.test/", "the app answers 404 \x1b[2J", ""),
        ]);
        checks.extend((0..1000).map(|number| {
            let (subject, help) = (format!("kind/default/app-{number}"), "look for a firewall");
            check("FAIL", "address", &subject, "172.18.255.1:80 does not answer", help)
        }));
        checks
    }

    fn screen(checks: Vec<Check>, hops: Hops) -> String {
        let text =
            render(&Diagnosis { ok: false, checks }, hops, Screen { width: 80, colour: false });
        assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
        text
    }

    #[test]
    fn nothing_wrong() {
        insta::assert_snapshot!(screen(healthy(), Hops::Problems));
    }

    #[test]
    fn problems() {
        insta::assert_snapshot!(screen(broken(), Hops::Problems));
    }

    #[test]
    fn all_hops() {
        insta::assert_snapshot!(screen(broken(), Hops::All));
    }
}
