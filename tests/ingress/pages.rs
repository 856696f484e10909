//! What a browser gets when the proxy answers by itself.

use crate::sandbox::sealed;
use crate::site::{Site, ingress};

const BROWSER: &[&str] = &["accept: text/html,application/xhtml+xml,*/*;q=0.8"];

#[test]
fn a_browser_gets_a_page_and_any_other_client_its_own_format() {
    sealed(async {
        let site = Site::serve([ingress(&[("shop.test/", 1), ("*.blog.test/", 2)], &[])]);

        let page = site.get("shpo.test:8080/cart", BROWSER);
        assert_eq!(page.status(), 404);
        assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"));
        assert_eq!(page.header("cache-control"), Some("no-store"));
        assert_eq!(page.header("x-content-type-options"), Some("nosniff"));
        assert!(page.header("content-security-policy").unwrap().contains("default-src 'none'"));
        for part in [
            r#"Did you mean <strong><a href="http://shop.test:8080/cart">"#,
            r#"<li><a href="http://shop.test:8080/">shop.test</a></li>"#,
            "<li>*.blog.test</li>",
            "kindlb doctor http://shpo.test:8080/cart",
        ] {
            assert!(page.body.contains(part), "{part} is not in {}", page.body);
        }

        let text = site.get("shpo.test:8080/cart", &["accept: */*"]).body;
        assert!(text.starts_with("kindlb: no rule") && text.lines().count() == 1, "{text}");
        let grpc = ["content-type: application/grpc", BROWSER[0]];
        let grpc = site.request("POST", "shpo.test/cart", &grpc, "");
        assert_eq!((grpc.header("grpc-status"), &*grpc.body), (Some("12"), ""));
        let head = [BROWSER[0], "connection: close"];
        let head = site.request("HEAD", "shpo.test:8080/cart", &head, "");
        assert_eq!((head.header("content-type"), &*head.body), (page.header("content-type"), ""));
    });
}

#[test]
fn a_client_that_a_guard_keeps_out_cannot_tell_that_the_host_exists() {
    sealed(async {
        let open = || ingress(&[("shop.test/", 1)], &[]);
        let vault = |guard| ingress(&[("vault.test/app", 2)], &[guard]);
        let pages = |site: Site| {
            ["vault.test/other", "valt.test/app"].map(|url| site.get(url, BROWSER).body)
        };
        let without_it = pages(Site::serve([open()]));

        for guard in [("whitelist-source-range", "192.0.2.0/24"), ("auth-tls-secret", "default/ca")]
        {
            assert_eq!(pages(Site::serve([open(), vault(guard)])), without_it, "{guard:?}");
        }
        let site = Site::serve([open(), vault(("whitelist-source-range", "192.0.2.0/24"))]);
        let forbidden = site.get("vault.test/app", BROWSER);
        assert_eq!(forbidden.status(), 403);
        assert!(forbidden.body.contains("<h1>403") && !forbidden.body.contains("shop.test"));

        let [_, admitted] = pages(Site::serve([vault(("whitelist-source-range", "127.0.0.0/8"))]));
        assert!(admitted.contains(r#"<li><a href="http://vault.test/">"#), "{admitted}");
    });
}
