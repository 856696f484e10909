//! Which rule a request gets.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::http::path::normalise;
use crate::http::{Attempts, Connection, Outcome, Retry};

fn rule(name: &str, matches: Value) -> Value {
    json!({"name": name, "matches": [matches], "backendRefs": to("web")})
}

fn path(kind: &str, value: &str) -> Value {
    json!({"path": {"type": kind, "value": value}})
}

#[test]
fn precedence_goes_by_path_then_method_then_headers_then_queries_then_age() {
    let mut world = world();
    let header = |name: &str| json!({"name": name, "value": "1"});
    let prefix = json!({"type": "PathPrefix", "value": "/a"});
    world.http(
        "zebra",
        json!([rule("older", path("PathPrefix", "/a")), rule("later", path("PathPrefix", "/a"))]),
    );
    world.http(
        "ant",
        json!([
            rule("younger", path("PathPrefix", "/a")),
            rule("query", json!({"path": prefix, "queryParams": [header("q")]})),
            rule("header", json!({"path": prefix, "headers": [header("x")]})),
            rule("headers", json!({"path": prefix, "headers": [header("x"), header("y")]})),
            rule("method", json!({"path": prefix, "method": "PUT"})),
            rule("longer", path("PathPrefix", "/a/b/")),
            rule("pattern", path("RegularExpression", r"/a/b/(\d+|_\w{1,64})")),
            rule("exact", path("Exact", "/a/b/1")),
        ]),
    );
    let table = world.table();
    for (request, expected) in [
        ("PUT http://h/a/b/1?q=1 x=1 y=1", "exact"),
        ("PUT http://h/a/b/2?q=1 x=1 y=1", "pattern"),
        ("PUT http://h/a/b/2x?q=1 x=1 y=1", "longer"),
        ("PUT http://h/a/bc?q=1 x=1 y=1", "method"),
        ("GET http://h/a?q=1 x=1 y=1", "headers"),
        ("GET http://h/a?q=1 X=1", "header"),
        ("GET http://h/a?q=%31&q=2", "query"),
        ("GET http://h/a/", "older"),
    ] {
        assert_eq!(ask(&table, request).unwrap().name, expected, "{request}");
    }
    assert_eq!(ask(&table, "GET http://h/ab").unwrap_err().status, 404);
}

#[test]
fn a_host_means_the_same_in_any_case_with_a_port_or_a_final_dot() {
    let mut world = world();
    for (route, host) in [("exact", "shop.test"), ("wild", "*.shop.test")] {
        world.route(
            ApiKind::HttpRoute,
            route,
            json!({"hostnames": [host], "rules": [{"name": route}]}),
        );
    }
    let table = world.table();
    for (host, expected) in
        [("SHOP.Test.:8080", Some("exact")), ("a.b.shop.test", Some("wild")), ("myshop.test", None)]
    {
        let found = ask(&table, &format!("GET http://{host}/")).ok();
        assert_eq!(found.as_ref().map(|rule| rule.name.as_str()), expected, "{host}");
    }
}

#[test]
fn what_is_not_implemented_makes_its_own_rule_answer_500_and_the_status_says_so() {
    for (field, value, words) in [
        (
            "filters",
            json!([{"type": "ExternalAuth", "externalAuth": {"protocol": "SOAP"}}]),
            "the protocol SOAP",
        ),
        (
            "filters",
            json!([{"type": "ExtensionRef", "extensionRef": {"name": "auth"}}]),
            "the filter ExtensionRef",
        ),
        ("filters", json!([{"type": "CORS", "cors": {"later": true}}]), "filters.0.cors.later"),
        (
            "backendRefs",
            json!([{"name": "web", "port": 80, "filters": [{"type": "Later"}]}]),
            "the filter Later",
        ),
        ("sessionPersistence", json!({"type": "Query"}), "sessions of the type Query"),
        ("timeouts", json!({"request": "soon"}), "not a duration"),
        ("retry", json!({"attempts": 1000}), "the limit of 256"),
        (
            "filters",
            json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": {"remove": ["Content-Length"]}}]),
            "frames",
        ),
    ] {
        let mut world = world();
        let mut closed = rule("closed", path("PathPrefix", "/admin"));
        closed[field] = value;
        world.http("shop", json!([closed, rule("open", path("PathPrefix", "/"))]));

        let refusal = ask(&world.table(), "GET http://h/admin").unwrap_err();
        assert_eq!(refusal.status, 500);
        assert!(
            refusal.cause.contains("HTTPRoute default/shop, rule closed")
                && refusal.cause.contains(words),
            "{refusal:?}"
        );
        assert_eq!(ask(&world.table(), "GET http://h/").unwrap().name, "open");
        let said =
            condition(&world.status("HTTPRoute default/shop")["parents"][0], "PartiallyInvalid");
        assert!(said.starts_with("True UnsupportedValue") && said.contains(words), "{said}");
    }
}

#[test]
fn a_pattern_that_is_too_large_or_broken_shadows_no_other_route() {
    for pattern in ["(", "a)|(.*", r"((\w{100}){100}){100}"] {
        let mut world = world();
        world.http("broken", json!([rule("broken", path("RegularExpression", pattern))]));
        world.http("other", json!([rule("other", path("PathPrefix", "/other"))]));
        assert_eq!(ask(&world.table(), "GET http://h/other").unwrap().name, "other");
        assert!(
            ask(&world.table(), "GET http://h/").unwrap_err().cause.contains("regular expression")
        );
        assert!(
            condition(&world.status("HTTPRoute default/broken")["parents"][0], "Accepted")
                .starts_with("False")
        );
    }
}

#[test]
fn a_grpc_service_comes_before_a_method_of_any_service() {
    let mut world = world();
    let rules = [
        ("all", json!({})),
        ("method", json!({"method": "Get"})),
        ("service", json!({"service": "shop.Cart"})),
    ];
    world.route(
        ApiKind::GrpcRoute,
        "shop",
        json!({"rules": rules.map(|(name, method)| rule(name, json!({"method": method})))}),
    );
    for (path, expected) in
        [("shop.Cart/Get", "service"), ("shop.Till/Get", "method"), ("shop.Till/Put", "all")]
    {
        let call = format!("POST http://h/{path} content-type=application/grpc");
        assert_eq!(ask(&world.table(), &call).unwrap().name, expected);
    }
}

#[test]
fn a_route_whose_rules_cannot_be_read_answers_500_and_is_not_counted() {
    let mut world = world();
    world.http("shop", json!([{"timeouts": "later a word"}]));
    assert_eq!(ask(&world.table(), "GET http://h/").unwrap_err().status, 500);
    assert_eq!(world.status("Gateway default/gate")["listeners"][0]["attachedRoutes"], 0);
}

#[test]
fn a_path_has_one_form() {
    for (given, normal) in [
        ("/a/./b/../c", Ok("/a/c")),
        ("/a/%2e%2E/%61dmin/.", Ok("/admin/")),
        ("/../..", Ok("/")),
        ("/a%2fb//c%20", Ok("/a%2Fb//c%20")),
        ("/a/%252e%252e/b", Ok("/a/%252e%252e/b")),
        ("/a%00", Err(())),
        ("/a%2", Err(())),
        ("/%%32%65", Err(())),
        ("*", Err(())),
    ] {
        assert_eq!(normalise(given).as_deref().map_err(drop), normal, "{given}");
    }
}

#[test]
fn only_a_request_that_is_safe_to_repeat_is_repeated_without_a_rule() {
    let count = |rule, method, outcome| {
        let mut attempts = Attempts::new(rule, &method, 5);
        std::iter::from_fn(|| attempts.next(outcome)).take(100).count()
    };
    assert_eq!(count(None, http::Method::GET, Outcome::Broken), 1);
    assert_eq!(count(None, http::Method::POST, Outcome::Broken), 0);
    assert_eq!(count(None, http::Method::POST, Outcome::NotSent), 2);
    assert_eq!(count(None, http::Method::POST, Outcome::Declined), 2);
    assert_eq!(count(None, http::Method::GET, Outcome::TimedOut), 0);
    let retry = Retry { codes: vec![503], attempts: 3, backoff: Duration::ZERO, conditions: None };
    assert_eq!(count(Some(&retry), http::Method::GET, Outcome::Broken), 3);
    for (code, retries) in [(503, 3), (500, 0)] {
        assert_eq!(
            count(Some(&retry), http::Method::POST, Outcome::Answered(code.try_into().unwrap())),
            retries
        );
    }
}

#[test]
fn a_retry_never_repeats_a_post_that_the_pod_may_have_acted_on() {
    let retry = Retry { codes: Vec::new(), attempts: 2, backoff: Duration::ZERO, conditions: None };
    for outcome in [Outcome::TimedOut, Outcome::Broken] {
        assert_eq!(Attempts::new(Some(&retry), &http::Method::POST, 2).next(outcome), None);
        assert!(Attempts::new(Some(&retry), &http::Method::PUT, 2).next(outcome).is_some());
    }
    let never = Retry { attempts: 0, ..retry };
    assert_eq!(Attempts::new(Some(&never), &http::Method::GET, 2).next(Outcome::Broken), None);
}

#[test]
fn a_route_that_names_the_listeners_host_comes_before_an_older_one_that_names_none() {
    let mut world = world();
    world.listeners(json!([{"name": "a", "port": 80, "protocol": "HTTP", "hostname": "a.test"}]));
    world.http("older", json!([{"name": "none"}]));
    for (rule, host) in [("wildcard", "*.test"), ("exact", "a.test")] {
        let spec = json!({"hostnames": [host], "rules": [{"name": rule}]});
        world.route(ApiKind::HttpRoute, rule, spec);
        assert_eq!(ask(&world.table(), "GET http://a.test/").unwrap().name, rule);
    }
}

#[test]
fn a_redirect_keeps_the_port_that_the_client_has_dialled() {
    let mut world = world();
    let path = json!({"type": "ReplaceFullPath", "replaceFullPath": "/new"});
    world.http(
        "old",
        json!([{"filters": [{"type": "RequestRedirect", "requestRedirect": {"path": path}}]}]),
    );
    for (host_port, host, expected) in [
        (None, "localhost", "localhost:8080"),
        (Some(80), "localhost", "localhost"),
        (None, "localhost:32768", "localhost:32768"),
    ] {
        let connection = Connection { host_port, ..Connection::new(ip("127.0.0.1"), "http", 8080) };
        let handled =
            handle(&world.table(), &connection, parse_request(&format!("GET http://{host}/")), 0);
        assert_eq!(handled.summary, format!("302 http://{expected}/new"));
    }
}

fn segments() -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(prop::sample::select(vec!["a", "b", "ab"]), 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_normal_path_stays_as_it_is_and_has_no_dot_segment(path in r"(/|\.|%2e|%2E|%2f|%25|%41|%|2|e|a){0,12}") {
        if let Ok(normal) = normalise(&format!("/{path}")).map(String::from) {
            prop_assert_eq!(normalise(&normal), Ok(normal.as_str().into()));
            prop_assert!(normal.split('/').all(|segment| segment != "." && segment != ".."));
            prop_assert!(!normal.to_lowercase().contains("%2e"));
        }
    }

    #[test]
    fn the_longest_prefix_of_whole_segments_wins_however_the_path_is_spelt(
        prefixes in prop::collection::vec(segments(), 1..6), asked in segments(), detour in "(/x/\\.\\.|/\\.|/%2e){0,2}",
    ) {
        let written = |segments: &[&str]| format!("/{}", segments.join("/"));
        let mut world = world();
        world.http("shop", prefixes.iter().map(|it| rule(&written(it), path("PathPrefix", &written(it)))).collect());
        let expected = prefixes.iter().filter(|it| asked.starts_with(it)).max_by_key(|it| it.len());

        let found = ask(&world.table(), &format!("GET http://h{detour}{}", written(&asked).replace('a', "%61")));
        prop_assert_eq!(found.ok().map(|rule| rule.name.clone()), expected.map(|it| written(it)));
    }
}
