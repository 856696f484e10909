//! What becomes of the heads of requests and responses.

use std::time::Duration;

use super::*;

#[test]
fn hop_by_hop_headers_go_both_ways_and_the_backend_gets_the_path_that_was_matched() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let mut client = gateway.client();
        client.send(
            "GET /x/%2e%2e/%61pp//a%2fb?q=%2e HTTP/1.1\r\nHost: Shop.test:8080\r\nConnection: secret, X-Forwarded-For, upgrade\r\n\
             Secret: 1\r\nKeep-Alive: 5\r\nProxy-Authorization: x\r\nTE: gzip, trailers\r\nUpgrade: h2c\r\n\
             X-Forwarded-Proto: https\r\nKept: 1\r\n\r\n",
        );
        let mut backend = pod.accept();
        let expected = [
            "GET /app//a%2Fb?q=%2e HTTP/1.1",
            "host: Shop.test:8080",
            "kept: 1",
            "te: trailers",
            "x-forwarded-for: 127.0.0.1",
            "x-forwarded-host: Shop.test:8080",
            "x-forwarded-proto: http",
        ];
        assert_eq!(sorted(backend.head()), expected);
        backend.send("HTTP/1.0 200 OK\r\nConnection: secret\r\nSecret: 1\r\nKeep-Alive: 5\r\nDate: now\r\nContent-Length: 0\r\n\r\n");
        assert_eq!(sorted(client.head()), ["HTTP/1.1 200 OK", "content-length: 0", "date: now"]);
    });
}

#[test]
fn an_upgrade_joins_the_sides_keeps_its_frontend_and_outlives_its_rule() {
    sealed(async {
        let (pod, other) = (Pod::new(), Pod::new());
        // The backend's protocol must not keep a WebSocket from HTTP/1.1.
        let gateway = Gateway::new(rule_to(upstream(&[pod.endpoint()], true)));
        let mut client = gateway.client();
        client.send("GET /app HTTP/1.1\r\nhost: h\r\nconnection: keep-alive, Upgrade\r\nupgrade: websocket\r\n\r\n");
        let mut backend = pod.accept();
        assert!(backend.head().contains(&"upgrade: websocket".to_owned()));
        backend.send("HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nearly");
        assert!(client.head().contains(&"upgrade: websocket".to_owned()));

        gateway.serve(rule(&other));
        assert_eq!(client.send("ping").take(5), "early");
        assert_eq!(backend.take(4), "ping");
        assert_eq!(gateway.proxy.state().connected, [pod.endpoint().front].into());
        drop((client, backend));
        crate::sandbox::wait_for("the frontend's release", || {
            gateway.proxy.state().connected.is_empty()
        });
    });
}

#[test]
fn a_pooled_connection_is_never_used_for_another_endpoint_of_the_same_name() {
    sealed(async {
        let (pod, other) = (Pod::new(), Pod::new());
        let gateway = Gateway::new(rule(&pod));
        let mut client = gateway.client();
        client.get("/app");
        let mut pooled = pod.accept();
        pooled.head();
        pooled.send(OK);
        assert_eq!(client.response().0, 200);

        gateway.serve(rule(&other));
        client.get("/app/other");
        assert_eq!(other.accept().head()[0], "GET /app/other HTTP/1.1");
    });
}

#[test]
fn a_client_on_another_thread_gets_the_only_connection_to_a_pod() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let mut first = gateway.client();
        first.get("/app");
        let mut only = pod.accept();
        only.head();
        only.send(OK);
        assert_eq!(first.response().0, 200);
        // By this answer, the first client's thread has put the connection back.
        first.get("/nowhere");
        assert_eq!(first.response().0, 404);

        let mut second = gateway.client();
        second.get("/app/second");
        assert_eq!(only.head()[0], "GET /app/second HTTP/1.1");
    });
}

#[test]
fn a_request_that_meets_a_closing_connection_is_repeated_once_if_that_is_safe() {
    sealed(async {
        for (method, status) in [("PUT", 200), ("POST", 502)] {
            let pod = Pod::new();
            let gateway = Gateway::new(rule(&pod));
            let mut client = gateway.client();
            client.send(&format!(
                "{method} /app HTTP/1.1\r\nhost: h\r\ncontent-length: 4\r\n\r\nbody"
            ));
            let mut closing = pod.accept();
            closing.head();
            assert_eq!(closing.take(4), "body");
            drop(closing);
            let _again = (status == 200).then(|| {
                let mut again = pod.accept();
                again.head();
                assert_eq!(again.send(OK).take(4), "body");
                again
            });
            assert_eq!(client.response().0, status);
        }
    });
}

#[test]
fn even_a_post_goes_to_another_endpoint_if_the_first_refuses() {
    sealed(async {
        let (pod, dead) = (Pod::new(), Pod::new().endpoint());
        let gateway = Gateway::new(rule_to(upstream(&[pod.endpoint(), dead], false)));
        for _ in 0..2 {
            let mut client = gateway.client();
            client.send("POST /app HTTP/1.1\r\nhost: h\r\ncontent-length: 4\r\n\r\nbody");
            let mut backend = pod.accept();
            backend.head();
            assert_eq!(backend.take(4), "body");
            backend.send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            assert_eq!(client.response().0, 200);
        }
    });
}

#[test]
fn the_proxys_own_answers_name_the_route_the_backend_and_the_cause() {
    sealed(async {
        let (silent, dead) = (Pod::new(), Pod::new().endpoint());
        let endpoints = Err(Refusal::new(503.try_into().unwrap(), "no endpoint is ready"));
        let unready = Upstream {
            name: "default/web:80".into(),
            id: 1,
            endpoints,
            is_http2: false,
            tls: None,
            observed: Default::default(),
        };
        let start = "kindlb: HTTPRoute default/shop, rule 0:";
        for (rule, status, words) in [
            (
                Rule { fault: Some("it has a filter".into()), ..rule(&silent) },
                500,
                "it has a filter",
            ),
            (
                rule_to(upstream(&[dead], false)),
                502,
                "the backend default/web:80: web-0: cannot connect: Connection refused",
            ),
            (rule_to(unready.into()), 503, "the backend default/web:80: no endpoint is ready"),
            (
                Rule {
                    timeouts: Timeouts {
                        request: Some(Duration::from_millis(20)),
                        ..Timeouts::default()
                    },
                    ..rule(&silent)
                },
                504,
                "the backend default/web:80: web-0: no answer",
            ),
        ] {
            let gateway = Gateway::new(rule);
            let mut client = gateway.client();
            let (found, body) = client.get("/app").response();
            assert!(
                found == status && body.starts_with(&format!("{start} {words}")),
                "{found} {body}"
            );
            let missing = "kindlb: no rule of a route on the listener http of the Gateway default/gate matches GET shop.test/nope\n";
            assert_eq!(client.get("/nope").response(), (404, missing.to_owned()));
        }
    });
}

#[test]
fn a_request_that_could_be_read_in_two_ways_is_refused() {
    sealed(async {
        let gateway = Gateway::new(rule(&Pod::new()));
        for rest in [
            "/app HTTP/1.1\r\nhost: h\r\ncontent-length: 1\r\ncontent-length: 2",
            "/app HTTP/1.1\r\nhost: h\r\ncontent-length: +1",
            "/app HTTP/1.1\r\nhost: h\r\ntransfer-encoding: gzip, chunked",
            "/app HTTP/1.1\r\nhost: h\r\ntransfer-encoding: chunked\r\ntransfer-encoding: chunked",
            "/app HTTP/1.1\r\nhost: h\r\ntransfer-encoding : chunked",
            "/app HTTP/1.0\r\nhost: h\r\ntransfer-encoding: chunked",
            "/app HTTP/1.1\r\nhost: h\r\nhost: other",
            "/app HTTP/1.1\r\nhost: user@h",
            "/app HTTP/1.1",
            "/app/%00 HTTP/1.1\r\nhost: h",
        ] {
            let mut client = gateway.client();
            assert_eq!(client.send(&format!("POST {rest}\r\n\r\n")).response().0, 400, "{rest}");
        }
    });
}

#[test]
fn a_request_with_both_a_length_and_chunks_loses_the_length_and_is_the_last_on_its_connection() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let mut client = gateway.client();
        client.send(
            "POST /app HTTP/1.1\r\nhost: h\r\ncontent-length: 60\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n\
             GET /app/smuggled HTTP/1.1\r\nhost: h\r\n\r\n",
        );
        let mut backend = pod.accept();
        assert!(backend.head().iter().all(|line| !line.starts_with("content-length")));
        backend.send(OK);
        assert_eq!((client.response().0, client.head()), (200, Vec::new()));
    });
}

#[test]
fn large_heads_pass_and_past_a_limit_the_refusal_is_prompt() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::for_clients(rule(&pod), 1);
        let many: String = (0..98).map(|number| format!("h{number}: 1\r\n")).collect();
        let mut client = gateway.client();
        client.send(&format!(
            "GET /app HTTP/1.1\r\nhost: h\r\n{many}cookie: {}\r\n\r\n",
            "c".repeat(100_000)
        ));
        let mut backend = pod.accept();
        assert!(backend.head().iter().any(|line| line.len() > 100_000));
        backend.send(OK);
        assert_eq!(client.response().0, 200);

        assert_eq!(gateway.client().get("/app").head()[0], "HTTP/1.1 503 Service Unavailable");
        assert_eq!(
            client
                .send(&format!("GET /app HTTP/1.1\r\nhost: h\r\n{many}a: 1\r\nb: 1\r\n\r\n"))
                .response()
                .0,
            431
        );
    });
}

#[test]
fn a_request_that_outlasts_its_route_leaves_no_metrics_behind() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let mut registry = prometheus_client::registry::Registry::default();
        registry.register_collector(Box::new(gateway.metrics.clone()));
        let is_counted = || {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
            text.contains("gateway=\"gate\"")
        };
        let mut client = gateway.client();
        client.get("/app");
        let mut backend = pod.accept();
        backend.head();

        gateway.proxy.serve(Tables::default());
        gateway.proxy.forget_unused();
        backend.send(OK);
        assert_eq!(client.response().0, 200);
        crate::sandbox::wait_for("the late count", is_counted);

        gateway.proxy.forget_unused();
        assert!(!is_counted());
    });
}
