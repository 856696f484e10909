//! What `status` and `wait` show.

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::reports::*;
use super::{SCREEN, assert_fits, command};
use crate::cli::args::Command;
use crate::cli::status;
use crate::cli::wait::Progress;
use crate::model::{KubeContext, Report, Scope};

fn status(report: &Report, arguments: &str) -> String {
    let Command::Status(query) = command(&format!("status {arguments}")) else { unreachable!() };
    let scope = Scope { namespace: query.scope.kubectl.namespace.clone(), ..Scope::default() };
    let text = status::render(report.clone(), &scope, &query, SCREEN).unwrap();
    if !arguments.contains("-o") {
        assert_fits(&text);
    }
    text
}

/// Returns what `wait` would print if its time were up, and whether it would succeed.
fn wait(report: &Report, current: Option<&str>, arguments: &str) -> (String, bool) {
    let Command::Wait(query) = command(&format!("wait {arguments}")) else { unreachable!() };
    let scope = Scope {
        namespace: query.scope.kubectl.namespace.clone(),
        current: KubeContext { cluster: current.map(str::to_owned), namespace: None },
        ..Scope::default()
    };
    let progress = Progress::of(report, &scope, &query).unwrap();
    let is_over = progress.problems.is_empty();
    let text = match is_over {
        true => progress.describe_success(SCREEN),
        false => progress.timed_out("after 60 s").render(SCREEN),
    };
    assert_fits(&text);
    (text, is_over)
}

fn web() -> Value {
    let backend = |number: u8, connections: u64| {
        json!({
            "address": format!("10.244.0.1{number}:80"), "pod": format!("web-6d689fbfdf-vvbj{number}"),
            "connections": connections, "open": 0,
        })
    };
    let changes =
        json!({"perBackend": [backend(1, 30), backend(2, 10)], "hostPorts": ["127.0.0.1:8080"]});
    let pods = json!({"ready": 2, "unready": ["web-6d689fbfdf-4x6j9"]});
    with(
        service("web"),
        json!({"mode": "pod", "pods": pods, "ports": [with(port(80, "http"), changes)]}),
    )
}

fn healthy() -> Value {
    let named = json!({"names": ["api.test"]});
    json!({
        "services": [web()],
        "gateways": [with(proxied("edge", "HTTPRoute", &["api api.test 80 /v1 backend"]), named)],
        "routes": [route("api")],
        "ingresses": [ingress("shop", &["shop.test 80 / backend"])],
    })
}

fn broken() -> Report {
    let refused = "the Service default/shop has 1 pod, and shop-6d689fbfdf-6zzbj (10.244.0.10:8080) \
                   refuses connections; check the targetPort with `kubectl describe service shop`";
    let mut shop = with(ingress("shop", &["shop.test 80 / error"]), in_state("failing", refused));
    shop["unavailable"] = json!([{"backend": "other/cart:80", "reason": "the Service other/cart has no endpoint that is ready"}]);
    shop["endpoints"][0]["problem"] = json!("it refuses connections");
    let warning = json!({"reason": "HostPortUnavailable", "message": "127.0.0.1:80 is in use"});
    let typo = in_state(
        "failing",
        "its parent, the Gateway default/egde, does not exist; did you mean edge?",
    );
    let orphan = json!({
        "cluster": "kind", "kind": "Ingress", "namespace": "blog", "name": "chart", "orphaned": true,
        "reason": "its class is kong, which has no IngressClass; `--ingress-class kong` would serve it",
    });
    let changes = json!({
        "services": [
            with(web(), in_state("degraded", "the pod web-6d689fbfdf-4x6j9 resets connections")),
            with(service("db"), json!({"warnings": [warning]})),
        ],
        "ingresses": [shop],
        "routes": [route("api"), with(with(route("typo"), typo), json!({"gateways": []}))],
        "unserved": [orphan],
    });
    report(with(healthy(), changes))
}

#[test]
fn status_lists_names_urls_and_states_after_what_is_wrong() {
    assert_snapshot!("status", status(&report(healthy()), ""));
    assert_snapshot!("status_with_problems", status(&broken(), ""));
    assert_snapshot!("status_wide", status(&broken(), "-o wide"));
    assert_snapshot!("status_of_a_namespace", status(&broken(), "-n blog"));
    assert_snapshot!("status_of_nothing", status(&report(json!({})), ""));
}

#[test]
fn status_of_a_name_adds_its_backends() {
    assert_snapshot!("status_of_a_service", status(&report(healthy()), "web"));
    assert_snapshot!("status_of_an_ingress", status(&broken(), "shop.test"));
    assert_snapshot!("status_of_a_route", status(&broken(), "httproute/typo"));
}

#[test]
fn every_entry_in_the_json_has_its_url() {
    let json: Value = serde_json::from_str(&status(&broken(), "-o json")).unwrap();
    let urls =
        ["services", "gateways", "ingresses", "routes"].map(|list| json[list][0]["url"].clone());
    let api = "http://api.test/v1";
    assert_eq!(urls, ["http://172.18.240.7", api, "http://172.18.240.8", api]);
    assert_eq!(json["routes"][1]["url"], Value::Null);
}

#[test]
fn long_names_and_odd_text_stay_within_the_screen_and_are_not_cut() {
    let (name, host) = ("n".repeat(120), format!("{}.test", "h".repeat(60)));
    let long = ingress(&name, &[&format!("{host} 80 / backend")]);
    let long = with(with(long, json!({"names": [host]})), in_state("degraded", "a\n\x1b[2Jb"));
    let wide = service("a-service-whose-name-is-somewhat-too-long-for-its-column");
    let report = report(json!({"services": [service("web"), wide], "ingresses": [long]}));

    assert_snapshot!("status_with_long_names", status(&report, ""));
    assert!(status(&report, &name).replace([' ', '\n'], "").contains(&name));
}

#[test]
fn with_a_thousand_services_the_causes_stay_few() {
    let services = (0..1000).map(|number| {
        let cause =
            if number < 500 { "no node answers".to_owned() } else { format!("cause {number}") };
        with(service(&format!("web-{number:03}")), in_state("failing", &cause))
    });
    let text = status(&report(json!({"services": Vec::from_iter(services)})), "");

    let (causes, table) = text.split_once("NAME ").unwrap();
    assert_snapshot!("status_causes_of_a_thousand", causes);
    assert_eq!(table.lines().filter(|line| line.starts_with("svc/")).count(), 1000);
}

#[test]
fn wait_shows_the_table_or_each_cause() {
    assert_snapshot!("wait", wait(&report(healthy()), None, "").0);
    assert_snapshot!("wait_that_fails", wait(&broken(), None, "").0);
    assert_snapshot!("wait_for_a_typo", wait(&broken(), None, "wbe db").0);
    assert_snapshot!("wait_for_nothing", wait(&broken(), None, "-n empty").0);
}

#[test]
fn wait_ends_only_once_all_that_it_was_asked_about_answers() {
    let away = with(cluster("away"), json!({"connected": false, "error": "it does not answer"}));
    let two = report(with(healthy(), json!({"clusters": [cluster("kind"), away]})));
    let mut of_last_release = service("web");
    of_last_release.as_object_mut().unwrap().remove("state");
    for (report, current, arguments, is_over) in [
        (&broken(), None, "web db httproute/api", true),
        (&broken(), None, "web --strict", false),
        (&broken(), None, "db shop", false),
        (&broken(), None, "httproute/typo", false),
        (&broken(), None, "-n blog", false),
        (&two, Some("kind"), "", true),
        (&broken(), None, "-n empty", false),
        (&two, Some("away"), "web", false),
        (&two, Some("away"), "svc/default/web", false),
        (&two, Some("away"), "shop.test", false),
        (&two, Some("not-yet"), "web", false),
        (&two, Some("away"), "kind/default/web", true),
        (&two, Some("away"), "svc/kind/default/web", true),
        (&two, Some("away"), "kind/ingresses", true),
        (&two, None, "web", true),
        (&two, Some("away"), "", false),
        (&two, Some("not-yet"), "", false),
        (&two, None, "", false),
        (&report(json!({"clusters": []})), None, "", false),
        (&report(json!({"services": [of_last_release]})), None, "--strict", true),
    ] {
        let (text, found) = wait(report, current, arguments);
        assert_eq!(found, is_over, "`wait {arguments}` in {current:?}:\n{text}");
    }
}

#[test]
fn wait_for_a_host_goes_by_the_rules_for_that_host() {
    let locations = [
        "*.test 80 / backend",
        "blog.test 80 / redirect",
        "blog.test 443 / error",
        "shop.test 80 / backend",
    ];
    let shop = with(ingress("shop", &locations), in_state("degraded", "the cause"));
    let lost = with(route("lost"), in_state("failing", "it has no Gateway"));
    let chart = json!({
        "cluster": "kind", "kind": "Ingress", "namespace": "default", "name": "chart",
        "orphaned": true, "reason": "its class is absent", "hosts": ["chart.test"],
    });
    let routes = [with(lost, json!({"hosts": ["lost.test"]}))];
    let report = report(json!({"ingresses": [shop], "routes": routes, "unserved": [chart]}));

    assert!(wait(&report, None, "shop shop.test other.test").1);
    for (arguments, cause) in [
        ("blog.test", "no rule for blog.test answers: the cause"),
        ("shop.test blog.test shop", "no rule for blog.test answers: the cause"),
        ("lost.test", "it has no Gateway"),
        ("chart.test", "its class is absent"),
    ] {
        let (text, is_over) = wait(&report, None, arguments);
        assert!(!is_over && text.contains(cause), "{text}");
    }
}
