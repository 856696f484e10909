//! The daemon's state of an object, as findings. Nothing here looks at the network.

use super::{Diagnosis, Finding};
use crate::model::text::join;
use crate::model::{BalancerReport, ObjectId, ObjectKind, OwnerKind, Report, RouteReport, State};

/// Returns the hop under which an object's own state shows.
pub fn hop_of(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Route(_) => "route",
        ObjectKind::Owner(OwnerKind::Gateway) => "gateway",
        ObjectKind::Owner(OwnerKind::Ingress) => "ingress",
        ObjectKind::Owner(OwnerKind::Service | OwnerKind::System) => "service",
    }
}

/// Returns the command that applies `verb` to the object.
pub fn kubectl(verb: &str, ObjectId { cluster, kind, object }: &ObjectId) -> String {
    let (kind, namespace) = (kind.to_string().to_ascii_lowercase(), &object.namespace);
    format!("kubectl --context kind-{cluster} -n {namespace} {verb} {kind} {}", object.name)
}

pub fn describe_help(id: &ObjectId) -> String {
    format!("see `{}`", kubectl("describe", id))
}

/// Returns the causes in `message` that none of `said` has. The daemon joins causes with "; ".
fn unsaid(message: &str, said: &[&str]) -> String {
    let is_said = |cause: &&str| {
        // The daemon shortens a long message, and puts a route's name before that route's cause.
        let cause = cause.trim_end_matches("...");
        let mut known = said.iter().flat_map(|text| text.split("; ")).filter(|own| !own.is_empty());
        known.any(|known| known.contains(cause) || cause.contains(known))
    };
    join(message.split("; ").filter(|cause| !is_said(cause)), "; ")
}

/// A cause that has been said has its help there too.
fn failure(verdict: &str, message: Option<&str>, said: &[&str], help: String) -> Finding {
    match message.map(|message| unsaid(message, said)) {
        None => Finding::failed(verdict, help),
        Some(causes) if causes.is_empty() => {
            Finding { help: None, ..Finding::failed(format!("{verdict}, for the cause above"), "") }
        }
        Some(causes) => Finding::failed(format!("{verdict}: {causes}"), help),
    }
}

pub fn of_orphan(id: &ObjectId, reason: &str, said: &[&str]) -> Finding {
    failure("nobody serves it", Some(reason), said, describe_help(id))
}

/// Returns `None` for an object that is ready. `said` are the messages that other findings have.
fn finding(id: &ObjectId, state: State, message: Option<&str>, said: &[&str]) -> Option<Finding> {
    let help = match state {
        State::Pending => {
            format!("if it is new, run `kindlb wait {id}`; else {}", describe_help(id))
        }
        _ => describe_help(id),
    };
    let failure = failure(&format!("it is {state}"), message, said, help);
    match state {
        State::Ready => None,
        State::Degraded => Some(Finding::warning(failure.detail, failure.help)),
        State::Failing | State::Pending => Some(failure),
    }
}

pub fn of_route(id: &ObjectId, route: &RouteReport) -> Finding {
    finding(id, route.state, route.message.as_deref(), &[]).unwrap_or_else(|| {
        Finding::ok(format!("it is ready on the Gateway {}", join(&route.gateways, " and ")))
    })
}

/// Returns a failure if the object is only degraded, but none of its rules for the host answers.
pub fn of_dead_host(report: &Report, id: &ObjectId, host: &str) -> Option<Finding> {
    let route = || report.routes.iter().find(|route| route.id().as_ref() == Some(id));
    let (state, message) = match report.balancer_of(id) {
        Some(own) => (own.state, &own.message),
        None => route().map(|own| (own.state, &own.message))?,
    };
    let message = message.as_deref().filter(|_| state == State::Degraded)?;
    Some(Finding::failed(report.why_host_fails(id, host, message)?, describe_help(id)))
}

pub fn end_faults_help(id: &ObjectId) -> String {
    format!("`kindlb fault {id} --clear` ends it")
}

/// Faults spare the probes, so the state does not show them. A request meets them, and so does a relayed connection.
pub fn note_faults(diagnosis: &mut Diagnosis, report: Option<&Report>, id: &ObjectId) {
    for fault in report.into_iter().flat_map(|report| report.faults_on(id)) {
        let detail = format!("`kindlb fault` has set {}", fault.fault);
        diagnosis.note(
            "fault",
            subject_of(id),
            Finding::warning(detail, Some(end_faults_help(id))),
        );
    }
}

pub fn subject_of(id: &ObjectId) -> String {
    id.owner().map_or(id.to_string(), |owner| owner.to_string())
}

/// Notes the state, unless it is ready, and then each Warning that adds to it.
pub fn note(
    diagnosis: &mut Diagnosis,
    id: &ObjectId,
    report: &BalancerReport,
    said: &[&str],
) -> Option<()> {
    let (hop, owner, message) = (hop_of(id.kind), id.owner()?, report.message.as_deref());
    let state = finding(id, report.state, message, said);
    let passed = state.map_or(Some(()), |state| diagnosis.note(hop, &owner, state));
    let warnings = Vec::from_iter(report.warnings.iter().map(|warning| &*warning.message));
    note_warnings(diagnosis, id, &warnings, &[said, message.as_slice()].concat());
    passed
}

pub fn note_warnings(diagnosis: &mut Diagnosis, id: &ObjectId, warnings: &[&str], said: &[&str]) {
    let Some(owner) = id.owner() else { return };
    for &warning in warnings {
        // What follows the cause is its remedy.
        let cause = warning.split("; ").next().unwrap_or(warning);
        let is_said = |text: &str| text.contains(cause);
        if !said.iter().copied().any(is_said) && !diagnosis.texts().any(is_said) {
            diagnosis.note(hop_of(id.kind), &owner, Finding::warning(warning, None));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::Status;
    use crate::model::ObjectName;

    fn noted(state: &str, message: Option<&str>, warnings: &[&str], said: &[&str]) -> Vec<String> {
        let warnings = warnings.iter().map(|message| json!({"reason": "", "message": message}));
        let report = json!({
            "cluster": "kind", "namespace": "default", "name": "edge", "addresses": [], "mode": "",
            "state": state, "reachable": false, "message": message, "ports": [], "nodes": [],
            "warnings": Vec::from_iter(warnings), "names": [],
        });
        let id = ObjectId::new(ObjectKind::GATEWAY, "kind", &ObjectName::new("default", "edge"));
        let mut diagnosis = Diagnosis::default();
        let passed = note(&mut diagnosis, &id, &serde_json::from_value(report).unwrap(), said);
        assert_eq!(passed.is_none(), diagnosis.has_failure());
        let findings = diagnosis.checks.into_iter().map(|check| check.finding);
        let line = |finding: Finding| match finding.status {
            Status::Failed => format!("FAIL {}", finding.detail),
            _ => format!("warn {}", finding.detail),
        };
        findings.map(line).collect()
    }

    #[test]
    fn failing_and_pending_fail_and_degraded_warns() {
        assert_eq!(noted("ready", None, &[], &[]), [""; 0]);
        assert_eq!(noted("degraded", Some("x"), &[], &[]), ["warn it is degraded: x"]);
        assert_eq!(noted("failing", Some("x"), &[], &[]), ["FAIL it is failing: x"]);
        assert_eq!(noted("pending", None, &[], &[]), ["FAIL it is pending"]);
    }

    #[test]
    fn a_dead_host_of_a_degraded_ingress_fails() {
        let location = |host: &str, responder: &str| json!({"route": "", "host": host, "port": 80, "path": "/", "responder": responder});
        let ingress = json!({
            "cluster": "kind", "namespace": "default", "name": "shop", "addresses": [], "mode": "",
            "state": "degraded", "reachable": true, "message": "x", "ports": [], "nodes": [],
            "warnings": [], "names": [], "routes": [], "endpoints": [], "unavailable": [],
            "locations": [location("a.test", "backend"), location("b.test", "error")],
        });
        let ingresses = vec![serde_json::from_value(ingress).unwrap()];
        let report = Report { ingresses, ..Report::default() };
        let id = ObjectId::new(ObjectKind::INGRESS, "kind", &ObjectName::new("default", "shop"));
        let status = |host| of_dead_host(&report, &id, host).map(|finding| finding.status);
        assert_eq!(["a.test", "b.test"].map(status), [None, Some(Status::Failed)]);
    }

    #[test]
    fn a_cause_is_said_once_and_the_object_still_fails() {
        let of_route = "there is no Service default/wbe; did you mean web?";
        let message = format!("HTTPRoute default/shop: {of_route}; the Secret tls is missing");
        let warnings = ["the Secret tls is missing; create it", "port 8080 is taken"];
        assert_eq!(
            noted("degraded", Some(&message), &warnings, &[of_route]),
            ["warn it is degraded: the Secret tls is missing", "warn port 8080 is taken"]
        );
        assert_eq!(
            noted("failing", Some(of_route), &[], &[of_route]),
            ["FAIL it is failing, for the cause above"]
        );
    }
}
