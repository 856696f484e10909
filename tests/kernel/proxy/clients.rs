//! Clients that are within their rights, and that a proxy easily wrongs.

use std::net::Shutdown;

use super::*;

const UPLOAD: usize = 10_000_000;

fn upload(client: &mut Peer) {
    client.send(&format!("POST /app HTTP/1.1\r\nhost: h\r\ncontent-length: {UPLOAD}\r\n\r\n"));
    client.send(&"x".repeat(UPLOAD));
}

#[test]
fn bytes_that_no_url_may_have_are_escaped_in_each_request_line_and_in_no_body() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let mut client = gateway.client();
        let body = "GET /app?\" HTTP/1.1\r\n\r\n";
        let mut backend = None;
        for _ in 0..2 {
            client.send(&format!(
                "POST /app/<b>?query=up{{job=\"a\"}} HTTP/1.1\r\nhost: h\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            ));
            let backend = backend.get_or_insert_with(|| pod.accept());
            assert_eq!(backend.head()[0], "POST /app/%3Cb%3E?query=up{job=%22a%22} HTTP/1.1");
            assert_eq!(backend.take(body.len()), body);
            backend.send(OK);
            assert_eq!(client.response().0, 200);
        }
    });
}

#[test]
fn each_refusal_of_a_head_names_its_cause_and_follows_the_answers_before_it() {
    sealed(async {
        let gateway = Gateway::new(rule(&Pod::new()));
        let line = |target: &str| format!("GET {target} HTTP/1.1\r\nhost: h\r\n");
        let long = "x".repeat(300_000);
        for (head, status, cause) in [
            (line(&format!("/{}", &long[..70_000])), 414, "65534 bytes"),
            (line(&format!("/{long}")), 414, "65534 bytes"),
            (line("/") + &format!("cookie: {long}\r\n"), 431, "256 KiB"),
            (line("/") + &"a: 1\r\n".repeat(100), 431, "100 headers"),
            (line("/") + "a b: 1\r\n", 400, "header name"),
            (line("/") + "content-length: ten\r\n", 400, "Content-Length"),
            (line("/") + "transfer-encoding: gzip\r\n", 400, "Transfer-Encoding"),
            (line("/a b"), 400, "%20"),
            (line("app/x"), 400, "target"),
            ("\x16\x03\x01\x02\x00".to_owned(), 400, "http://"),
        ] {
            let mut client = gateway.client();
            client.get("/nope").send(&(head + "\r\n"));
            assert_eq!(client.response().0, 404);
            let (found, body) = client.response();
            assert!(found == status && body.contains(cause), "{cause}: {found} {body}");
        }
    });
}

#[test]
fn a_client_that_uploads_before_it_reads_gets_the_proxys_early_answer() {
    sealed(async {
        let gateway = Gateway::new(Rule { body_limit: Some(1 << 20), ..rule(&Pod::new()) });
        let mut client = gateway.client();
        upload(&mut client);
        assert_eq!(client.response().0, 413);
    });
}

#[test]
fn a_client_that_uploads_before_it_reads_gets_the_early_answer_of_a_pod_that_stays_or_leaves() {
    sealed(async {
        for round in 0..10 {
            let pod = Pod::new();
            let gateway = Gateway::new(rule(&pod));
            let backend = std::thread::spawn(move || {
                let mut backend = pod.accept();
                backend.head();
                backend.send("HTTP/1.1 401 No\r\ncontent-length: 2\r\n\r\nno");
                (round % 2 == 0).then_some(backend)
            });
            let mut client = gateway.client();
            client.0.get_ref().set_write_timeout(Some(DEADLINE)).unwrap();
            upload(&mut client);
            assert_eq!(client.response(), (401, "no".to_owned()));
            backend.join().unwrap();
        }
    });
}

#[test]
fn a_client_that_has_closed_its_sending_side_gets_its_answer_however_late() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        for milliseconds in [0, 300] {
            let mut client = gateway.client();
            client.get("/app").0.get_ref().shutdown(Shutdown::Write).unwrap();
            let mut backend = pod.accept();
            backend.head();
            std::thread::sleep(std::time::Duration::from_millis(milliseconds));
            backend.send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            assert_eq!(client.head().first().map(String::as_str), Some("HTTP/1.1 200 OK"));
            assert_eq!(client.head(), [""; 0]);
        }
    });
}

#[test]
fn a_client_that_has_gone_frees_its_pod_before_the_response_and_in_it() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let upgrade = "connection: upgrade\r\nupgrade: websocket\r\n";
        for (headers, stray) in [("", ""), (upgrade, ""), ("", "\r\n")] {
            let mut client = gateway.client();
            client.send(&format!("GET /app HTTP/1.1\r\nhost: h\r\n{headers}\r\n"));
            let mut backend = pod.accept();
            backend.head();
            client.send(stray);
            drop(client);
            assert_eq!(backend.head(), [""; 0]);
        }

        let mut client = gateway.client();
        client.get("/app");
        let mut backend = pod.accept();
        backend.head();
        backend.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n");
        client.head();
        drop(client);
        // This event comes when the proxy has seen the FIN, and is the last for a long time.
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert_eq!(backend.send("1\r\nx\r\n").head(), [""; 0]);
    });
}
