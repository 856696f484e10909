//! A real request for each of ingress-nginx's annotations, with values as people type them.
//!
//! tests/kernel has the timeouts and the details of proxy-body-size.

use std::collections::BTreeSet;

use kindlb::model::Ingress;

use crate::sandbox::sealed;
use crate::site::{Site, ingress};
use crate::wire::Message;

const SHOP: &str = "shop.test/";

fn shop(nginx: &[(&str, &str)]) -> Ingress {
    ingress(&[(SHOP, 1)], nginx)
}

/// The main Ingress has pod 1, and its canary has pod 2.
fn with_canary(canary: &[(&str, &str)], main: &[(&str, &str)]) -> Site {
    Site::serve([shop(main), ingress(&[(SHOP, 2)], &[canary, &[("canary", "true")]].concat())])
}

#[test]
fn use_regex_ignores_case_tries_the_longest_first_and_holds_for_the_whole_host() {
    sealed(async {
        let patterns = [("~shop.test/item/.*", 1), ("~shop.test/item/[0-9]+/edit", 2)];
        let plain = ingress(&[("~shop.test/v[12]/", 2)], &[]);
        Site::serve([ingress(&patterns, &[("use-regex", "True")]), plain]).assert_outcomes(&[
            ("shop.test/ITEM/7/edit/more", "pod 2"),
            ("shop.test/item/x/edit", "pod 1"),
            ("shop.test/old/item/7", "404"),
            ("shop.test/v2/list", "pod 2"),
        ]);
    });
}

#[test]
fn rewrite_target_replaces_the_whole_path_or_redirects_to_a_url() {
    sealed(async {
        let api = [("rewrite-target", "/$2"), ("x-forwarded-prefix", "/api")];
        let site = Site::serve([
            ingress(&[("~shop.test/api(/|$)(.*)", 1)], &api),
            ingress(&[("plain.test/app", 1)], &[("rewrite-target", "/")]),
            ingress(&[("~moved.test/old/(.*)", 1)], &[("rewrite-target", "https://new.test/$1")]),
        ]);
        for (url, target) in [
            ("shop.test/api", "/"),
            ("shop.test/api/", "/"),
            ("shop.test/api/a/b?c=d", "/a/b?c=d"),
            ("shop.test/api/a%20b", "/a%20b"),
            ("plain.test/app/deep", "/"),
        ] {
            assert_eq!(site.get(url, &[]).echoed().target(), target, "{url}");
        }
        assert_eq!(
            site.get("shop.test/api", &[]).echoed().header("x-forwarded-prefix"),
            Some("/api")
        );
        site.assert_outcomes(&[
            ("shop.test/apiary", "404"),
            ("moved.test/old/page", "302 https://new.test/page"),
        ]);
    });
}

#[test]
fn upstream_vhost_sets_the_host() {
    sealed(async {
        let got =
            Site::serve([shop(&[("upstream-vhost", " inner.example ")])]).get(SHOP, &[]).echoed();
        assert_eq!(got.header("host"), Some("inner.example"));
        assert_eq!(got.header("x-forwarded-host"), Some("shop.test"));
    });
}

#[test]
fn each_redirect_has_its_status_and_its_place() {
    sealed(async {
        let permanent = ("permanent-redirect", "$scheme://new.test$request_uri");
        let temporal = ("temporal-redirect", "https://$host/v2$uri$is_args$args");
        for (nginx, target, expected) in [
            (&[("permanent-redirect", "https://new.test/x")][..], "a", "301 https://new.test/x"),
            (
                &[permanent, ("permanent-redirect-code", "308")],
                "a?b=c",
                "308 http://new.test/a?b=c",
            ),
            (&[("temporal-redirect", "https://new.test ")], "a", "302 https://new.test"),
            (
                &[temporal, ("temporal-redirect-code", " 307")],
                "a?b",
                "307 https://shop.test/v2/a?b",
            ),
            (&[("force-ssl-redirect", "TRUE")], "a?b=c", "308 https://shop.test/a?b=c"),
            (&[("ssl-redirect", "true")], "without-tls", "pod 1"),
            (&[("app-root", "/app")], "", "302 http://shop.test/app"),
            (&[("app-root", "/app")], "app", "pod 1"),
        ] {
            Site::serve([shop(nginx)]).assert_outcomes(&[(&format!("{SHOP}{target}"), expected)]);
        }
    });
}

#[test]
fn from_to_www_redirect_yields_to_an_ingress_of_that_host() {
    sealed(async {
        for (own, other) in [(SHOP, "www.shop.test/"), ("www.shop.test/", SHOP)] {
            let redirecting = ingress(&[(own, 1)], &[("from-to-www-redirect", "true")]);
            let url = format!("{other}a?b=c");
            Site::serve([redirecting.clone()])
                .assert_outcomes(&[(&url, &format!("308 http://{own}a?b=c"))]);
            Site::serve([redirecting, ingress(&[(other, 2)], &[])])
                .assert_outcomes(&[(&url, "pod 2")]);
        }
    });
}

/// Returns the items of the header `Access-Control-NAME`, sorted.
fn cors<'a>(response: &'a Message, name: &str) -> Vec<&'a str> {
    let list = response.header(&format!("access-control-{name}"));
    BTreeSet::from_iter(list.iter().flat_map(|list| list.split(',')).map(str::trim))
        .into_iter()
        .collect()
}

fn preflight(site: &Site) -> Message {
    let headers = ["origin: https://app.test", "access-control-request-method: PUT"];
    site.request("OPTIONS", SHOP, &headers, "")
}

#[test]
fn enable_cors_has_the_defaults_of_ingress_nginx() {
    sealed(async {
        let response = preflight(&Site::serve([shop(&[("enable-cors", "true")])]));

        assert_eq!(response.status(), 204);
        assert_eq!(cors(&response, "allow-origin"), ["*"]);
        assert_eq!(cors(&response, "allow-credentials"), ["true"]);
        assert_eq!(cors(&response, "max-age"), ["1728000"]);
        let methods = ["DELETE", "GET", "OPTIONS", "PATCH", "POST", "PUT"];
        assert_eq!(cors(&response, "allow-methods"), methods);
        for header in ["Authorization", "Content-Type", "X-Requested-With"] {
            assert!(cors(&response, "allow-headers").contains(&header), "{header}");
        }
    });
}

#[test]
fn cors_answers_only_the_origins_that_it_lists() {
    sealed(async {
        let site = Site::serve([shop(&[
            ("enable-cors", "True"),
            ("cors-allow-origin", "https://app.test, https://*.apps.test:8443"),
            ("cors-allow-methods", "PUT, GET"),
            ("cors-allow-headers", "X-Token,X-Other"),
            ("cors-allow-credentials", "false"),
            ("cors-expose-headers", "X-Total"),
            ("cors-max-age", "600"),
        ])]);
        let response = preflight(&site);
        assert_eq!(cors(&response, "allow-origin"), ["https://app.test"]);
        assert_eq!(cors(&response, "allow-methods"), ["GET", "PUT"]);
        assert_eq!(cors(&response, "allow-headers"), ["X-Other", "X-Token"]);
        assert_eq!(cors(&response, "max-age"), ["600"]);
        assert!(cors(&response, "allow-credentials").is_empty());

        let response = site.get(SHOP, &["origin: https://a.apps.test:8443"]);
        assert_eq!(response.header("pod"), Some("1"));
        assert_eq!(cors(&response, "allow-origin"), ["https://a.apps.test:8443"]);
        assert_eq!(cors(&response, "expose-headers"), ["X-Total"]);
        assert!(cors(&site.get(SHOP, &["origin: https://other.test"]), "allow-origin").is_empty());
    });
}

#[test]
fn proxy_body_size_turns_a_larger_request_away() {
    sealed(async {
        let site = Site::serve([shop(&[("proxy-body-size", "1K")])]);
        let post = |size| site.request("POST", SHOP, &[], &"x".repeat(size)).status();
        assert_eq!([1024, 1025].map(post), [200, 413]);
    });
}

#[test]
fn the_cookie_has_the_attributes_that_are_asked_for() {
    sealed(async {
        let cookie = |nginx: &[(&str, &str)]| {
            let site = Site::serve([shop(&[nginx, &[("affinity", "Cookie")]].concat())]);
            site.get(SHOP, &[]).header("set-cookie").unwrap().to_owned()
        };
        let usual = cookie(&[]);
        assert!(
            usual.starts_with("INGRESSCOOKIE=") && usual.ends_with("; Path=/; HttpOnly"),
            "{usual}"
        );

        for lifetime in ["session-cookie-max-age", "session-cookie-expires"] {
            let asked = cookie(&[
                ("session-cookie-name", "route"),
                ("session-cookie-path", "/app"),
                ("session-cookie-domain", "shop.test"),
                ("session-cookie-samesite", "Strict"),
                ("session-cookie-secure", "true"),
                (lifetime, "172800"),
            ]);
            assert!(asked.starts_with("route="), "{asked}");
            for attribute in
                ["Path=/app", "Domain=shop.test", "SameSite=Strict", "Secure", "Max-Age=172800"]
            {
                assert!(asked.split("; ").any(|part| part == attribute), "{attribute} in {asked}");
            }
        }
    });
}

#[test]
fn a_canary_takes_its_weight() {
    sealed(async {
        for (canary, expected) in [
            (&[("canary-weight", "0")][..], &["pod 1"][..]),
            (&[("canary-weight", " 50")], &["pod 1", "pod 2"]),
            (&[("canary-weight", "100")], &["pod 2"]),
            (&[("canary-weight", "100"), ("canary-weight-total", "200")], &["pod 1", "pod 2"]),
        ] {
            assert_eq!(with_canary(canary, &[]).outcomes(SHOP, &[]), expected, "{canary:?}");
        }
    });
}

#[test]
fn a_canary_takes_the_requests_that_ask_for_it() {
    sealed(async {
        let by_header = ("canary-by-header", "X-Beta");
        for (canary, to_canary, to_main) in [
            (&[by_header][..], "x-beta: always", "x-beta: yes"),
            (&[by_header, ("canary-weight", "100")], "other: 1", "x-beta: never"),
            (&[by_header, ("canary-by-header-value", "on")], "x-beta: on", "x-beta: always"),
            (&[by_header, ("canary-by-header-pattern", "^v[23]")], "x-beta: v2.1", "x-beta: v1"),
            (&[("canary-by-cookie", "beta")], "cookie: a=b; beta=always", "cookie: beta=never"),
        ] {
            let site = with_canary(canary, &[]);
            let outcomes = [to_canary, to_main].map(|header| site.outcome(SHOP, &[header]));
            assert_eq!(outcomes, ["pod 2", "pod 1"], "{canary:?}");
        }
    });
}

#[test]
fn the_main_ingress_gives_a_canary_its_other_annotations() {
    sealed(async {
        let site = with_canary(&[("canary-weight", "100")], &[("upstream-vhost", "main.test")]);
        let response = site.get(SHOP, &[]);
        assert_eq!(response.header("pod"), Some("2"));
        assert_eq!(response.echoed().header("host"), Some("main.test"));
    });
}

#[test]
fn a_cookie_keeps_a_client_with_the_canary_unless_that_is_legacy() {
    sealed(async {
        for (behavior, expected) in [("sticky", &["pod 2"][..]), ("legacy", &["pod 1", "pod 2"])] {
            let canary = [("canary-weight", "50"), ("affinity-canary-behavior", behavior)];
            let site = with_canary(&canary, &[("affinity", "cookie")]);
            let mut responses = (0..40).map(|_| site.get(SHOP, &[]));
            let from_canary =
                responses.find(|response| response.header("pod") == Some("2")).unwrap();
            let cookie = from_canary.header("set-cookie").unwrap_or("").split(';').next().unwrap();

            assert_eq!(site.outcomes(SHOP, &[&format!("cookie: other=1; {cookie}")]), expected);
        }
    });
}

#[test]
fn a_guard_that_kindlb_lacks_closes_that_ingress_alone() {
    sealed(async {
        for (key, value) in [
            ("auth-type", "basic"),
            ("auth-url", "auth.default.svc/check"),
            ("configuration-snippet", "internal;"),
            ("enable-modsecurity", "true"),
            ("whitelist-source-range", "10.0.0.0/33"),
            ("backend-protocol", "FCGI"),
        ] {
            let site =
                Site::serve([shop(&[]), ingress(&[("shop.test/admin", 2)], &[(key, value)])]);

            // The shorter prefix of the other Ingress must not get these requests.
            site.assert_outcomes(&[("shop.test/admin", "500"), (SHOP, "pod 1")]);
            assert!(site.get("shop.test/admin", &[]).body.contains(key), "{key}");
        }
    });
}
