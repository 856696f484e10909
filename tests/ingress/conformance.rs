//! The scenarios of kubernetes-sigs/ingress-controller-conformance that need only plain HTTP, in our
//! own rendering.
//!
//! Upstream gives each rule a Service of its own. Here the rules of one host have different pods.
//!
//! This file has 27 of the 30: 16 on paths, 5 on hosts and 6 on the default backend. The one on the class
//! is in `src/daemon/tests/ingresses.rs`, the one on balancing in `tests/kernel/proxy/balancing.rs`, and
//! the one on a host with TLS in `tests/cluster/ingress/test_conformance.py`.

use kindlb::model::Ingress;

use crate::cluster::backend;
use crate::sandbox::sealed;
use crate::site::{Site, ingress};

#[test]
fn the_path_chooses_the_backend() {
    sealed(async {
        let paths = [
            ("=exact/foo", 1),
            ("prefix/foo", 1),
            ("prefix/aaa/bbb", 2),
            ("prefix/aaa", 3),
            ("mixed/foo", 2),
            ("=mixed/foo", 1),
            ("slash/aaa/bbb/", 3),
            ("=slash/foo/", 2),
        ];
        Site::serve([ingress(&paths, &[])]).assert_outcomes(&[
            ("exact/foo", "pod 1"),
            ("exact/foo/", "404"),
            ("exact/FOO", "404"),
            ("exact/bar", "404"),
            ("prefix/foo", "pod 1"),
            ("prefix/foo/", "pod 1"),
            ("prefix/FOO", "404"),
            ("prefix/aaa/bbb", "pod 2"),
            ("prefix/aaa/bbb/ccc", "pod 2"),
            ("prefix/aaa/ccc", "pod 3"),
            ("prefix/aaaccc", "404"),
            // Upstream has the request for prefix/foo/ twice, so this goes one segment deeper.
            ("prefix/foo/x/", "pod 1"),
            ("mixed/foo", "pod 1"),
            ("slash/aaa/bbb", "pod 3"),
            ("slash/aaa/bbb/", "pod 3"),
            ("slash/foo", "404"),
        ]);
    });
}

#[test]
fn a_matching_host_reaches_its_pod_unchanged_and_a_wildcard_is_one_label() {
    sealed(async {
        let site = Site::serve([ingress(&[("*.foo.test/", 1), ("shop.bar.test/", 2)], &[])]);
        site.assert_outcomes(&[
            ("shop.bar.test/", "pod 2"),
            ("a.foo.test/", "pod 1"),
            ("other.bar.test/", "404"),
            ("b.a.foo.test/", "404"),
            ("foo.test/", "404"),
        ]);
        for host in ["shop.bar.test", "a.foo.test"] {
            assert_eq!(site.get(&format!("{host}/"), &[]).echoed().header("host"), Some(host));
        }
    });
}

#[test]
fn the_default_backend_gets_every_request_as_sent() {
    sealed(async {
        let site =
            Site::serve([Ingress { default_backend: Some(backend(1)), ..Ingress::default() }]);
        for (method, host, target) in [
            ("GET", "first", "/"),
            ("GET", "first", "/below"),
            ("POST", "second", "/"),
            ("PUT", "172.18.240.1", "/thing"),
            ("DELETE", "second", "/thing"),
            ("PATCH", "first", "/thing"),
        ] {
            let url = format!("{host}{target}");
            let response = site.request(method, &url, &["user-agent: scenario/1"], "");

            let request = response.echoed();
            assert_eq!(request.first_line, format!("{method} {target} HTTP/1.1"));
            assert_eq!(request.header("user-agent"), Some("scenario/1"));
            assert!(response.first_line.starts_with("HTTP/1.1 "));
            for name in ["content-length", "content-type", "date", "server"] {
                assert!(response.header(name).is_some(), "{name}");
            }
        }
    });
}
