//! Precedence among the rules of several Ingresses.

use kindlb::model::Ingress;

use crate::cluster::backend;
use crate::sandbox::sealed;
use crate::site::{Site, ingress};

#[test]
fn implementation_specific_is_a_prefix_that_may_end_in_a_star() {
    sealed(async {
        Site::serve([ingress(&[("~/plain", 1), ("~/star/*", 2)], &[])]).assert_outcomes(&[
            ("any/plain/x", "pod 1"),
            ("any/star/x", "pod 2"),
            ("any/plainer", "404"),
        ]);
    });
}

#[test]
fn a_host_comes_before_a_wildcard_and_that_before_no_host() {
    sealed(async {
        let site = Site::serve([
            ingress(&[("/", 3)], &[]),
            ingress(&[("*.shop.test/own", 2), ("*.shop.test/wild", 2)], &[]),
            ingress(&[("www.shop.test/own", 1)], &[]),
        ]);
        site.assert_outcomes(&[
            ("WWW.shop.test:80/own", "pod 1"),
            ("WWW.shop.test:80/wild", "pod 2"),
            ("WWW.shop.test:80/other", "pod 3"),
        ]);
    });
}

#[test]
fn a_default_backend_has_its_own_hosts_and_one_without_rules_has_the_rest() {
    sealed(async {
        let with_default = |paths, service| Ingress {
            default_backend: Some(backend(service)),
            ..ingress(paths, &[])
        };
        let shop = with_default(&[("shop.test/a", 1)], 2);
        for (ingresses, rest) in
            [(vec![shop.clone()], "404"), (vec![shop, with_default(&[], 3)], "pod 3")]
        {
            Site::serve(ingresses).assert_outcomes(&[
                ("shop.test/a", "pod 1"),
                ("shop.test/b", "pod 2"),
                ("other.test/a", rest),
            ]);
        }
    });
}

#[test]
fn the_older_keeps_a_path_and_the_rest_of_the_newer_is_served() {
    sealed(async {
        let newer = ingress(&[("shop.test/", 2), ("shop.test/own", 2)], &[]);
        Site::serve([ingress(&[("shop.test/", 1)], &[]), newer])
            .assert_outcomes(&[("shop.test/", "pod 1"), ("shop.test/own", "pod 2")]);
    });
}
