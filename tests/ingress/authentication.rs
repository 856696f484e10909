//! What nginx cannot judge of authentication: the way back to an Ingress, and failures.

use std::io::Write;
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::cluster::TestCluster;
use crate::sandbox::{sealed, wait_for};
use crate::site::{Site, ingress};

#[test]
fn an_auth_url_on_a_host_of_the_cluster_is_asked_through_its_own_rule() {
    sealed(async {
        for url in ["https://$host/oauth2/auth", "http://login.test/oauth2/auth"] {
            let guard =
                [("auth-url", url), ("auth-signin", "/start"), ("auth-response-headers", "pod")];
            let service = ingress(&[("shop.test/oauth2", 2), ("login.test/", 2)], &[]);
            let site = Site::serve([ingress(&[("shop.test/", 1)], &guard), service]);
            assert_eq!(site.get("shop.test/", &[]).echoed().header("pod"), Some("2"), "{url}");
            let denied = site.outcome("shop.test/a?b=c&d", &["pod-2: 401"]);
            assert_eq!(denied, "302 http://shop.test/start?rd=http://shop.test%2Fa%3Fb%3Dc%26d");
        }
    });
}

#[test]
fn a_service_that_is_missing_silent_or_guarded_by_itself_fails_closed() {
    sealed(async {
        for (url, script, cause) in [
            ("http://gone.default.svc/", "200", "default/gone does not exist"),
            ("http://2.default.svc:81/", "200", "has no port 81"),
            ("http://2.default.svc/", "close", "cannot ask its authentication service"),
            ("http://2.default.svc/", "hang", "no answer within 50ms"),
            ("http://$host/auth", "200", "authentication service"),
        ] {
            let limit = if script == "hang" { "50ms" } else { "" };
            let site = Site::serve([ingress(
                &[("shop.test/", 1)],
                &[("auth-url", url), ("proxy-read-timeout", limit)],
            )]);
            let response = site.get("shop.test/", &[&format!("pod-2: {script}")]);
            assert!(
                response.status() == 500 && response.body.contains(cause),
                "{url}: {}",
                response.body
            );
            assert!(site.cluster.received.lock().unwrap().iter().all(|(pod, _)| *pod == 2));
        }
    });
}

#[test]
fn neither_grpc_nor_a_snippet_turns_a_failure_of_the_proxys_own_into_consent() {
    sealed(async {
        for snippet in
            ["", "proxy_set_header CDN-Loop ''; proxy_set_header Content-Type application/grpc;"]
        {
            let guard = [("auth-url", "http://$host/auth"), ("auth-snippet", snippet)];
            let site = Site::serve([ingress(&[("shop.test/", 1)], &guard)]);
            let response = site.get("shop.test/", &["content-type: application/grpc"]);
            assert_eq!(
                (response.header("pod"), response.header("grpc-status")),
                (None, Some("14"))
            );
        }
    });
}

#[test]
fn no_ingress_becomes_the_service_by_a_wildcard_by_a_services_name_or_for_another_port() {
    sealed(async {
        let greedy =
            ingress(&[("*.wild.test/", 3), ("2.default.svc/", 3), ("login.test/", 3)], &[]);
        for (url, expected) in [
            ("http://a.wild.test/", "500"),
            ("http://2.default.svc/", "401"),
            ("http://login.test:4180/", "500"),
        ] {
            let site =
                Site::serve([ingress(&[("shop.test/", 1)], &[("auth-url", url)]), greedy.clone()]);
            assert_eq!(site.outcome("shop.test/", &["pod-2: 401"]), expected, "{url}");
        }
    });
}

#[test]
fn an_acme_challenge_needs_no_credentials_and_gets_no_forged_header() {
    sealed(async {
        let guard = [("auth-url", "http://2.default.svc/"), ("auth-response-headers", "X-User")];
        let site = Site::serve([ingress(
            &[("shop.test/", 1), ("shop.test/.well-known/acme-challenge/a", 3)],
            &guard,
        )]);
        let headers = ["pod-2: 401", "x-user: forged"];
        assert_eq!(
            site.get("shop.test/.well-known/acme-challenge/a", &headers).echoed().header("x-user"),
            None
        );
        assert_eq!(site.outcome("shop.test/.well-known/acme-challenge/b", &headers), "401");
    });
}

#[test]
fn a_redirect_to_https_and_a_preflight_come_before_the_password() {
    sealed(async {
        let mut cluster = TestCluster::new();
        cluster.add_data("users", &[("auth", "ann:{PLAIN}secret")]);
        let with = |host, further| {
            ingress(
                &[(host, 1)],
                &[("auth-type", "basic"), ("auth-secret", "users"), (further, "true")],
            )
        };
        let proxy = cluster
            .serve(vec![with("a.test/", "force-ssl-redirect"), with("b.test/", "enable-cors")]);
        let site = Site { proxy, cluster };
        site.assert_outcomes(&[("a.test/", "308 https://a.test/"), ("b.test/", "401")]);
        assert_eq!(
            site.request("OPTIONS", "b.test/", &["origin: http://c.test"], "").status(),
            204
        );
    });
}

#[test]
fn a_password_file_as_an_editor_saves_it_means_the_same() {
    sealed(async {
        for file in [
            "\u{feff}ann:{PLAIN}secret",
            "bob:{PLAIN}other\r\nann:{PLAIN}secret\r\n",
            "# Staff\n\n  ann:{PLAIN}secret \t\n\n",
            "ann: {PLAIN}secret:a comment",
        ] {
            let mut cluster = TestCluster::new();
            cluster.add_data("users", &[("auth", file)]);
            let guard = [("auth-type", "Basic"), ("auth-secret", "users")];
            let proxy = cluster.serve(vec![ingress(&[("shop.test/", 1)], &guard)]);
            let site = Site { proxy, cluster };
            let status = |password: &str| {
                let credentials = BASE64_STANDARD.encode(format!("ann:{password}"));
                site.get("shop.test/", &[&format!("authorization: Basic {credentials}")]).status()
            };
            assert_eq!((status("secret"), status("other")), (200, 401), "{file:?}");
        }
    });
}

#[test]
fn while_passwords_are_hashed_other_requests_are_answered() {
    sealed(async {
        // With this cost each check takes seconds, and there are more of them than the proxy has threads.
        let slow = |user| format!("u{user}:$2y$17${}\n", ".".repeat(53));
        let mut cluster = TestCluster::new();
        cluster.add_data("users", &[("auth", &(0..64).map(slow).collect::<String>())]);
        let guarded =
            ingress(&[("shop.test/", 1)], &[("auth-type", "basic"), ("auth-secret", "users")]);
        let site = Site {
            proxy: cluster.serve(vec![guarded, ingress(&[("open.test/", 2)], &[])]),
            cluster,
        };

        let guess = |user| {
            let mut stream = TcpStream::connect(site.proxy).unwrap();
            let credentials = BASE64_STANDARD.encode(format!("u{user}:guess"));
            write!(
                stream,
                "GET / HTTP/1.1\r\nhost: shop.test\r\nauthorization: Basic {credentials}\r\n\r\n"
            )
            .unwrap();
            stream
        };
        let guesses = Vec::from_iter((0..64).map(guess));
        site.assert_outcomes(&[("open.test/", "pod 2"), ("shop.test/", "401")]);
        let last = guesses.last().unwrap();
        last.set_nonblocking(true).unwrap();
        assert!(last.peek(&mut [0]).is_err(), "the last guess has been answered already");
        // The proxy's runtime would wait for the hash that is under way.
        std::mem::forget(site);
    });
}

#[test]
fn limit_connections_counts_a_request_until_its_end() {
    sealed(async {
        let site = Site::serve([ingress(&[("shop.test/", 1)], &[("limit-connections", "1")])]);
        let mut held = TcpStream::connect(site.proxy).unwrap();
        held.write_all(b"GET / HTTP/1.1\r\nhost: shop.test\r\npod-1: hang\r\n\r\n").unwrap();
        wait_for("the pod to get it", || !site.cluster.received.lock().unwrap().is_empty());
        site.assert_outcomes(&[("shop.test/", "503")]);
        socket2::SockRef::from(&held).set_linger(Some(Default::default())).unwrap();
        drop(held);
        wait_for("room for another", || site.outcome("shop.test/", &[]) == "pod 1");
    });
}
