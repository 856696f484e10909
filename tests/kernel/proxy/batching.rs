//! The proxy puts off small writes. No peer may notice that, however it ends or stalls.

use std::thread::sleep;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::Pid;

use super::*;
use crate::sandbox::wait_for;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
/// Whether the end arrives with the last bytes is a matter of timing, so such a test tries often.
const ROUNDS: usize = 50;

/// Returns a proxy with one thread, whose tasks therefore run in a fixed order.
fn on_one_core(pod: &Pod) -> Gateway {
    let mut cores = CpuSet::new();
    cores.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(Pid::from_raw(0), &cores).unwrap();
    Gateway::new(rule(pod))
}

/// Returns the client and the backend of a connection that has switched protocols.
fn upgraded(gateway: &Gateway, pod: &Pod) -> (Peer, Peer) {
    let mut client = gateway.client();
    client
        .send("GET /app HTTP/1.1\r\nhost: h\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n");
    let mut backend = pod.accept();
    backend.head();
    backend.send(SWITCHING);
    assert_eq!(client.head().first().unwrap(), "HTTP/1.1 101 Switching Protocols");
    (client, backend)
}

fn reset(peer: Peer) {
    socket2::SockRef::from(peer.0.get_ref()).set_linger(Some(Duration::ZERO)).unwrap();
}

fn processor_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    let time = usage.user_time() + usage.system_time();
    Duration::from_secs(time.tv_sec() as u64) + Duration::from_micros(time.tv_usec() as u64)
}

#[test]
fn a_client_that_stops_reading_small_chunks_costs_no_processor_time() {
    sealed(async {
        let pod = Pod::new();
        let gateway = Gateway::new(rule(&pod));
        let mut client = gateway.client();
        client.get("/app");
        let mut backend = pod.accept();
        backend.head();
        let stream = backend.send(CHUNKED).0.get_mut();
        stream.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
        let chunks = format!("200\r\n{}\r\n", "x".repeat(0x200)).repeat(100);
        assert!((0..1000).any(|_| stream.write_all(chunks.as_bytes()).is_err()));

        wait_for("the proxy to rest", || {
            let before = processor_time();
            sleep(Duration::from_millis(200));
            processor_time() - before < Duration::from_millis(2)
        });
    });
}

#[test]
fn a_response_that_the_pod_breaks_off_arrives_as_far_as_it_got() {
    sealed(async {
        let pod = Pod::new();
        let gateway = on_one_core(&pod);
        for _ in 0..ROUNDS {
            let mut client = gateway.client();
            client.get("/app");
            let mut backend = pod.accept();
            backend.head();
            // The cork makes the end of the stream travel with the data.
            socket2::SockRef::from(backend.0.get_ref()).set_tcp_cork(true).unwrap();
            backend.send(CHUNKED).send("4\r\nlast\r\n");
            drop(backend);

            let mut arrived = String::new();
            client.0.read_to_string(&mut arrived).unwrap();
            assert!(arrived.starts_with("HTTP/1.1 200 OK"), "{arrived:?}");
            assert!(arrived.ends_with("last\r\n"), "{arrived:?}");
        }
    });
}

#[test]
fn a_websockets_last_message_arrives_although_a_reset_follows_it() {
    sealed(async {
        let pod = Pod::new();
        let gateway = on_one_core(&pod);
        for round in 0..ROUNDS {
            let (client, backend) = upgraded(&gateway, &pod);
            let (mut sender, mut receiver) =
                if round % 2 == 0 { (client, backend) } else { (backend, client) };
            sender.0.get_ref().set_nodelay(true).unwrap();
            sender.send("hello");
            assert_eq!(receiver.take(5), "hello");
            sender.send("bye");
            reset(sender);
            assert_eq!(receiver.take(3), "bye");
        }
    });
}
