//! Which URL `url` prints, and what it advises.

use serde_json::{Value, json};

use super::command;
use super::reports::*;
use crate::cli::args::Command;
use crate::cli::link::Link;
use crate::cli::url::{choose, host_advice};
use crate::error::describe;
use crate::model::Scope;

fn link(changes: Value, arguments: &str) -> Result<Link, String> {
    let Command::Url(query) = command(&format!("url {arguments}")) else { unreachable!() };
    let chosen = choose(&report(changes), &Scope::default(), &query);
    chosen.map(|(link, _)| link).map_err(|error| describe(&error))
}

fn url(changes: Value, arguments: &str) -> String {
    link(changes, arguments).map_or_else(|error| error, |link| link.url())
}

/// The hosts `shop.test` and `blog.test` are in the hosts file.
fn shop(locations: &[&str], changes: Value) -> Value {
    let named = with(ingress("shop", locations), json!({"names": ["blog.test", "shop.test"]}));
    json!({"ingresses": [with(named, changes)]})
}

#[test]
fn the_url_is_where_the_app_itself_answers() {
    for (locations, arguments, expected) in [
        (&["shop.test 80 / backend", "shop.test 443 / backend"][..], "shop", "http://shop.test"),
        (&["shop.test 80 / redirect", "shop.test 443 / backend"], "shop", "https://shop.test"),
        (
            &["shop.test 80 / redirect", "shop.test 443 / backend"],
            "shop --port 80",
            "http://shop.test",
        ),
        (&["shop.test 80 /cart backend"], "shop", "http://shop.test/cart"),
        (&["blog.test 80 / error", "shop.test 80 /cart backend"], "shop", "http://shop.test/cart"),
        (&["blog.test 80 / backend", "shop.test 80 / backend"], "shop.test", "http://shop.test"),
        (&["shop.example 80 / backend", "shop.test 80 /a backend"], "shop", "http://shop.test/a"),
        (&["shop.example 80 /a backend"], "shop", "http://172.18.240.8/a"),
    ] {
        assert_eq!(url(shop(locations, json!({})), arguments), expected, "{locations:?}");
    }
}

#[test]
fn a_name_of_loopback_gets_the_host_port_or_the_portmap() {
    let ports = |changes| json!({"ports": [with(port(80, "http"), changes)]});
    let host_port = ports(json!({"hostPorts": ["0.0.0.0:8080"]}));
    let of =
        |host: &str, changes: &Value| shop(&[&format!("{host} 80 / backend")], changes.clone());
    assert_eq!(url(of("shop.localhost", &host_port), "shop"), "http://shop.localhost:8080");
    assert_eq!(url(of("*.localhost", &host_port), "shop"), "http://any.localhost:8080");
    assert_eq!(url(of("*.localhost", &host_port), "a.localhost"), "http://a.localhost:8080");

    let portmap = ports(json!({"portmap": "127.0.0.1:32768"}));
    let access =
        json!({"networks": [{"name": "kind", "forwarder": "container", "access": "portmap"}]});
    assert_eq!(
        url(with(of("shop.test", &portmap), access.clone()), "shop"),
        "http://shop.test:32768"
    );
    assert_eq!(url(with(of("shop.example", &portmap), access), "shop"), "http://127.0.0.1:32768");
}

#[test]
fn a_route_and_a_shared_host_have_their_own_urls() {
    let edge = proxied("edge", "HTTPRoute", &["a - 80 /a backend", "b - 443 / backend"]);
    let gateway = json!({"gateways": [edge], "routes": [route("a"), route("b")]});
    assert_eq!(url(gateway.clone(), "httproute/a"), "http://172.18.240.8/a");
    assert_eq!(url(gateway, "edge"), "https://172.18.240.8");

    let sharing =
        [ingress("api", &["x.test 80 /api backend"]), ingress("web", &["x.test 80 / backend"])];
    assert_eq!(url(json!({"ingresses": sharing}), "x.test"), "http://172.18.240.8");
}

#[test]
fn there_is_no_url_for_what_does_not_answer() {
    let locations = ["blog.test 80 / error", "shop.test 80 / backend"];
    let start = "ingress/default/shop does not answer";
    for (state, name, cause) in [
        ("failing", "shop", "the cause"),
        ("pending", "shop", "the cause"),
        ("degraded", "blog.test", "no rule for blog.test answers: the cause"),
    ] {
        let report = shop(&locations, in_state(state, "the cause"));
        assert_eq!(url(report, name), format!("{start}: {cause}"));
    }
    assert_eq!(
        url(shop(&locations, in_state("degraded", "the cause")), "shop"),
        "http://shop.test"
    );

    let bare = json!({"gateways": [proxied("edge", "HTTPRoute", &[])]});
    assert_eq!(url(bare, "edge"), "gateway/default/edge does not answer: it has no route");
}

#[test]
fn a_redirect_does_not_stand_in_for_a_dead_app() {
    let site = |responder: &str, state: Value| {
        let app = format!("app a.test 443 / {responder}");
        let edge = proxied("edge", "HTTPRoute", &["to-tls a.test 80 / redirect", &app]);
        json!({"gateways": [edge], "routes": [route("to-tls"), with(route("app"), state)]})
    };
    for arguments in ["a.test", "a.test --port 80"] {
        let dead = site("error", in_state("failing", "the cause"));
        assert_eq!(url(dead, arguments), "httproute/default/app does not answer: the cause");
    }
    assert_eq!(url(site("backend", json!({})), "a.test"), "https://172.18.240.8");
    assert_eq!(url(site("backend", json!({})), "a.test --port 80"), "http://172.18.240.8");
}

#[test]
fn a_host_that_leads_elsewhere_gets_the_advice_that_would_help() {
    for (location, flags, expected) in [
        ("a.test 80", "", "`Host: a.test`, or name the host with"),
        ("a.test 80", "", "kindlb restart --names`"),
        ("a.test 443", "", "`curl --connect-to ::172.18.240.8:443 https://a.test`"),
        ("*.a.test 80", "--names", "kindlb restart --dns`"),
        ("a.example 80", "--names --domain b.example", "restart --domain b.example,a.example`"),
        ("a.localhost 80", "--names", "`kindlb.dev/host-ports: \"80:8080\"`"),
    ] {
        let Command::Start(flags) = command(&format!("start {flags}")) else { unreachable!() };
        let names = flags.options().unwrap().settings.names;
        let report = json!({"ingresses": [ingress("shop", &[&format!("{location} / backend")])]});
        let advice = host_advice(&link(report, "shop").unwrap(), names.as_ref()).unwrap();
        assert!(advice.contains(expected), "{advice}");
    }
}
