//! Gateway API's `ExternalAuth` over HTTP, byte by byte.

use kindlb::http::policy::{AuthProtocol, ExternalAuth, HttpAuth};

use super::*;

const POST: &str = "POST /app/a?b HTTP/1.1\r\nhost: h\r\nauthorization: t\r\nx-sent: 1\r\nx-kept-back: 1\r\n\
    x-user: forged\r\nx_user: forged\r\nx-role: forged\r\ncontent-length: 4\r\n\r\nbody";

fn guarded(pod: &Pod, judge: &Pod, body_limit: Option<u64>) -> Gateway {
    let names = |list: &[&str]| list.iter().map(|name| name.parse().unwrap()).collect();
    let (asked, gateway) = (upstream(&[judge.endpoint()], false), Gateway::new(rule(pod)));
    let http = HttpAuth {
        path_prefix: "/check".into(),
        sent: names(&["x-sent"]),
        passed_on: names(&["x-user", "x-role"]),
    };
    let callee = Callee::Upstream(asked.clone());
    let auth =
        ExternalAuth { callee, protocol: AuthProtocol::Http(http), body_limit, timeout: None };
    gateway.serve_with(Rule { policies: vec![Arc::new(auth)], ..rule(pod) }, Some(&asked));
    gateway
}

#[test]
fn the_service_gets_only_the_listed_headers_and_the_backend_only_what_it_vouches_for() {
    sealed(async {
        for (body_limit, shown) in [(None, ""), (Some(4), "body")] {
            let (pod, judge) = (Pod::new(), Pod::new());
            let gateway = guarded(&pod, &judge, body_limit);
            let mut client = gateway.client();
            client.send(POST);
            let mut question = judge.accept();
            let length = format!("content-length: {}", shown.len());
            assert_eq!(
                sorted(question.head()),
                [
                    "POST /check/app/a?b HTTP/1.1",
                    "authorization: t",
                    &length,
                    "host: h",
                    "x-sent: 1"
                ]
            );
            assert_eq!(question.take(shown.len()), shown);
            // What `Connection` names was not meant to be passed on.
            question.send("HTTP/1.1 200 OK\r\nx-user: ann\r\nx-role: a\r\nconnection: x-role\r\nx-other: 1\r\ncontent-length: 0\r\n\r\n");

            let mut backend = pod.accept();
            let own = Vec::from_iter(
                sorted(backend.head()).into_iter().filter(|line| line.starts_with('x')),
            );
            assert_eq!(own, ["x-kept-back: 1", "x-sent: 1", "x-user: ann"]);
            assert_eq!(backend.send(OK).take(4), "body");
            assert_eq!(client.response().0, 200);
        }
    });
}

#[test]
fn any_answer_but_200_reaches_the_client_and_no_answer_fails_closed() {
    sealed(async {
        let (pod, judge) = (Pod::new(), Pod::new());
        let gateway = guarded(&pod, &judge, None);
        for status in [202, 302, 401] {
            let mut client = gateway.client();
            client.send(POST);
            let mut question = judge.accept();
            question.head();
            question.send(&format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 2\r\n\r\nno"
            ));
            assert_eq!(client.response(), (status, "no".to_owned()));
        }
        drop(judge);
        let (status, cause) = gateway.client().send(POST).response();
        assert!(
            status == 500 && cause.contains("cannot ask its authentication service"),
            "{cause}"
        );
    });
}

#[test]
fn a_body_beyond_what_the_service_may_see_is_refused_and_not_cut_off() {
    sealed(async {
        let gateway = guarded(&Pod::new(), &Pod::new(), Some(3));
        let chunked = "POST /app HTTP/1.1\r\nhost: h\r\ntransfer-encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n";
        for request in [POST, chunked] {
            let (status, cause) = gateway.client().send(request).response();
            assert!(status == 413 && cause.contains("forwardBody.maxSize of 3"), "{cause}");
        }
    });
}
