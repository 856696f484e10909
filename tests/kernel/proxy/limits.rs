//! The limits that an Ingress's annotations set.

use std::time::Duration;

use super::*;

const SHORT: Option<Duration> = Some(Duration::from_millis(100));

fn limited(pod: &Pod, stalls: Stalls) -> Gateway {
    Gateway::new(Rule { timeouts: Timeouts { stalls, ..Timeouts::default() }, ..rule(pod) })
}

fn rest_of(peer: &mut Peer) -> String {
    let mut rest = String::new();
    peer.0.read_to_string(&mut rest).unwrap();
    rest
}

#[test]
fn a_body_over_the_limit_gets_413_whether_or_not_it_announces_its_length() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(Rule { body_limit: Some(4), ..rule(&pod) });
        let post = |rest: &str| format!("POST /app HTTP/1.1\r\nhost: h\r\n{rest}");
        assert_eq!(gateway.client().send(&post("content-length: 5\r\n\r\n")).response().0, 413);

        let mut client = gateway.client();
        client.send(&post("transfer-encoding: chunked\r\n\r\n4\r\nfour\r\n"));
        let mut backend = pod.accept();
        backend.head();
        assert_eq!(backend.take(9), "4\r\nfour\r\n");
        assert_eq!(client.send("1\r\n5\r\n").response().0, 413);
        assert_eq!(rest_of(&mut backend), "");
    });
}

#[test]
fn a_backend_that_stalls_gives_504_before_its_response_and_is_cut_off_in_it() {
    sealed(async {
        let pod = Pod::new();
        let gateway = limited(&pod, Stalls { read: SHORT, ..Stalls::default() });
        let (status, text) = gateway.client().get("/app").response();
        assert!(status == 504 && text.contains("sent no response for 100ms"), "{text}");
        drop(pod.accept());

        let gateway =
            limited(&pod, Stalls { read: Some(Duration::from_secs(1)), ..Stalls::default() });
        let mut client = gateway.client();
        client.get("/app");
        let mut backend = pod.accept();
        backend.head();
        backend.send("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\npart");
        assert_eq!(
            (client.head()[0].as_str(), rest_of(&mut client).as_str()),
            ("HTTP/1.1 200 OK", "part")
        );
    });
}

#[test]
fn a_backend_that_takes_no_upload_gives_504_and_a_slow_client_does_not() {
    sealed(async {
        let pod = Pod::new();
        let gateway = limited(&pod, Stalls { send: SHORT, read: SHORT, ..Stalls::default() });
        let mut client = gateway.client();
        client.send("POST /app HTTP/1.1\r\nhost: h\r\ncontent-length: 1000000000\r\n\r\nx");
        let _backend = pod.accept();
        client.0.get_ref().set_read_timeout(Some(Duration::from_millis(400))).unwrap();
        assert!(client.0.fill_buf().is_err(), "the client's own pause has been answered");

        client.0.get_ref().set_read_timeout(Some(DEADLINE)).unwrap();
        let mut upload = client.0.get_ref().try_clone().unwrap();
        std::thread::spawn(move || {
            std::io::copy(&mut std::io::repeat(b'x').take(500_000_000), &mut upload)
        });
        let (status, text) = client.response();
        assert!(status == 504 && text.contains("taken none of the request"), "{text}");
    });
}

#[test]
fn a_connection_that_is_not_made_in_time_gives_504() {
    sealed(async {
        let pod = Pod::new();
        crate::sandbox::sh("ip link add nowhere type veth peer name unused");
        crate::sandbox::sh("ip link set nowhere up arp off");
        crate::sandbox::sh("ip link set unused up");
        crate::sandbox::sh("ip address add 192.0.2.1/24 dev nowhere");
        let silent = UpstreamEndpoint {
            front: Front { address: [192, 0, 2, 2].into(), port: Port::tcp(80) },
            ..pod.endpoint()
        };
        let stalls = Stalls { connect: SHORT, ..Stalls::default() };
        let gateway = Gateway::new(Rule {
            timeouts: Timeouts { stalls, ..Timeouts::default() },
            ..rule_to(upstream(&[silent], false))
        });
        let (status, text) = gateway.client().get("/app").response();
        assert!(status == 504 && text.contains("no connection within 100ms"), "{text}");
    });
}

#[test]
fn a_websocket_that_is_silent_for_the_read_timeout_is_closed() {
    sealed(async {
        let pod = Pod::new();
        let gateway =
            limited(&pod, Stalls { read: Some(Duration::from_secs(1)), ..Stalls::default() });
        let upgrade = "connection: upgrade\r\nupgrade: websocket\r\n\r\n";
        let mut client = gateway.client();
        client.send(&format!("GET /app HTTP/1.1\r\nhost: h\r\n{upgrade}"));
        let mut backend = pod.accept();
        backend.head();
        backend.send(&format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}hello"));
        client.head();
        assert_eq!(rest_of(&mut client), "hello");
    });
}
