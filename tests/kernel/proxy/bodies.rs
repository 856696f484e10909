//! Bodies stream, and no peer can make the proxy keep much of one.

use std::time::Duration;

use super::*;

/// This is far more than all socket buffers on the way hold.
const HUGE: usize = 64 << 20;

fn post(client: &mut Peer, length: usize) {
    client.send(&format!("POST /app HTTP/1.1\r\nhost: h\r\ncontent-length: {length}\r\n\r\n"));
}

/// Returns how much of `HUGE` the peer can send before the other side stops taking any.
fn send_until_blocked(peer: &mut Peer) -> usize {
    let stream = peer.0.get_mut();
    stream.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let chunk = [0; 64 << 10];
    (0..HUGE / chunk.len()).take_while(|_| stream.write_all(&chunk).is_ok()).count() * chunk.len()
}

#[test]
fn a_client_that_waits_for_100_continue_gets_it_only_once_a_backend_takes_the_body() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let head = |path| {
            format!(
                "PUT {path} HTTP/1.1\r\nhost: h\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n"
            )
        };
        assert_eq!(gateway.client().send(&head("/nope")).response().0, 404);

        let mut client = gateway.client();
        assert_eq!(client.send(&head("/app")).head(), ["HTTP/1.1 100 Continue"]);
        client.send("body");
        let mut backend = pod.accept();
        backend.head();
        assert_eq!(backend.take(4), "body");
    });
}

#[test]
fn a_peer_that_does_not_read_stops_the_other_in_either_direction() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let mut client = gateway.client();
        post(&mut client, HUGE);
        let mut backend = pod.accept();
        assert!(send_until_blocked(&mut client) < HUGE / 2);

        backend.send(&format!("HTTP/1.1 200 OK\r\ncontent-length: {HUGE}\r\n\r\n"));
        assert!(send_until_blocked(&mut backend) < HUGE / 2);
    });
}

#[test]
fn a_mirror_gets_the_body_and_one_that_does_not_read_is_cut_off_without_slowing_the_request() {
    sealed(async {
        let (pod, shadow) = (Pod::new(), Pod::new());
        let shadowing = upstream(&[shadow.endpoint()], false);
        let mirror = policy::Mirror { upstream: shadowing.clone(), share: 1, total: 1 };
        let gateway = Gateway::new(rule(&pod));
        gateway
            .serve_with(Rule { policies: vec![Arc::new(mirror)], ..rule(&pod) }, Some(&shadowing));
        let mut client = gateway.client();
        post(&mut client, 4 + HUGE);
        client.send("body");
        let (mut backend, mut mirrored) = (pod.accept(), shadow.accept());
        assert_eq!((backend.head(), backend.take(4)), (mirrored.head(), mirrored.take(4)));

        let reading = std::thread::spawn(move || backend.take(HUGE).len());
        client.send(&"x".repeat(HUGE));
        assert_eq!(reading.join().unwrap(), HUGE);
        let copied = std::io::copy(&mut mirrored.0, &mut std::io::sink()).unwrap();
        assert!(copied < HUGE as u64 / 2, "{copied}");
    });
}

#[test]
fn a_retry_has_the_whole_body_and_a_body_too_long_to_keep_is_not_retried() {
    sealed(async {
        for (length, status) in [(1000, 200), (100_000, 503)] {
            let pod = Pod::new();
            let retry =
                Retry { codes: vec![503], attempts: 1, backoff: Duration::ZERO, conditions: None };
            let gateway = Gateway::new(Rule { retry: Some(Box::new(retry)), ..rule(&pod) });
            let (mut client, body) = (gateway.client(), "x".repeat(length));
            post(&mut client, length);
            client.send(&body);
            for answer in [503, 200].into_iter().take(if status == 200 { 2 } else { 1 }) {
                let mut backend = pod.accept();
                backend.head();
                assert!(backend.take(length) == body);
                backend.send(&format!(
                    "HTTP/1.1 {answer} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
                ));
            }
            assert_eq!(client.response().0, status);
        }
    });
}
