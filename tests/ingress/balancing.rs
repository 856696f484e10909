//! The annotations that ingress-nginx carries out in Lua or in its controller.

use std::collections::BTreeSet;

use crate::cluster::REPLICATED;
use crate::sandbox::sealed;
use crate::site::{Site, ingress};

#[test]
fn upstream_hash_by_keeps_each_key_with_one_endpoint_and_uses_them_all() {
    sealed(async {
        let site = Site::serve([ingress(
            &[("shop.test/", REPLICATED)],
            &[("upstream-hash-by", "$http_x_key")],
        )]);
        let endpoint = |key| site.outcome("shop.test/", &[&format!("x-key: {key}")]);
        let first = Vec::from_iter((0..61).map(endpoint));
        assert_eq!(Vec::from_iter((0..61).map(endpoint)), first);
        assert_eq!(BTreeSet::from_iter(first).len(), 5);
    });
}

#[test]
fn a_server_alias_has_all_paths_and_guards_of_its_host_unless_it_has_rules_of_its_own() {
    sealed(async {
        let aliases = [("server-alias", "WWW.shop.test, *.pr.test taken.test")];
        let guarded =
            ingress(&[("shop.test/admin", 2)], &[("allowlist-source-range", "10.0.0.0/8")]);
        Site::serve([
            ingress(&[("shop.test/", 1)], &aliases),
            guarded,
            ingress(&[("taken.test/", 3)], &[]),
        ])
        .assert_outcomes(&[
            ("www.shop.test/", "pod 1"),
            ("a.pr.test/", "pod 1"),
            ("www.shop.test/admin", "403"),
            ("taken.test/", "pod 3"),
        ]);
    });
}

#[test]
fn default_backend_stands_in_for_a_service_without_pods() {
    sealed(async {
        let site = Site::serve([ingress(
            &[("shop.test/", 99), ("shop.test/up", 1)],
            &[("default-backend", "2")],
        )]);
        site.assert_outcomes(&[("shop.test/a", "pod 2"), ("shop.test/up", "pod 1")]);
        let got = site.get("shop.test/a", &[]).echoed();
        assert_eq!(
            ["x-code", "x-service-name"].map(|name| got.header(name)),
            [Some("503"), Some("99")]
        );
    });
}

#[test]
fn a_server_snippet_also_applies_where_no_path_matches() {
    sealed(async {
        let site = Site::serve([ingress(
            &[("shop.test/app", 1)],
            &[("server-snippet", "rewrite ^/$ /app redirect;")],
        )]);
        site.assert_outcomes(&[
            ("shop.test/", "302 http://shop.test/app"),
            ("shop.test/a", "404"),
            ("shop.test/app", "pod 1"),
        ]);
    });
}

#[test]
fn an_ingress_for_nginx_gives_each_request_an_id_unless_it_has_one() {
    sealed(async {
        let site = Site::serve([ingress(&[("shop.test/", 1)], &[("proxy-body-size", "1m")])]);
        let id = |headers| {
            site.get("shop.test/", headers).echoed().header("x-request-id").unwrap().to_owned()
        };
        assert!(id(&[]).len() == 32 && id(&[]) != id(&[]));
        assert_eq!(id(&["x-request-id: own"]), "own");
    });
}

#[test]
fn a_rewritten_request_has_the_body_limit_of_its_new_rule_and_cannot_grow_without_bound() {
    sealed(async {
        let snippet = format!("rewrite ^/old /upload last; {}", "rewrite ^(.*)$ $1$1;".repeat(60));
        let upload = ingress(&[("shop.test/upload", 2)], &[("proxy-body-size", "3")]);
        let site = Site::serve([
            ingress(&[("shop.test/", 1)], &[("configuration-snippet", &snippet)]),
            upload,
        ]);
        assert_eq!(
            ["abc", "abcd"].map(|body| site.request("POST", "shop.test/old", &[], body).status()),
            [200, 413]
        );
        site.assert_outcomes(&[("shop.test/a", "414")]);
    });
}
