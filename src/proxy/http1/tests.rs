//! Only the targets of request lines ever change, however a client's bytes are split.

use std::convert::Infallible;

use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::task::Shared;

/// Each target as the client sends it, and as hyper receives it.
const TARGETS: [(&[u8], &str); 6] = [
    (b"/plain?a=1", "/plain?a=1"),
    (b"/q?up{job=\"a\"}", "/q?up{job=%22a%22}"),
    (b"/\"<`>?`", "/\"%3C%60%3E?`"),
    (b"/caf\xc3\xa9?<", "/caf\u{e9}?%3C"),
    (b"/caf\xe9", "/caf%E9"),
    (b"http://h/<", "http://h/%3C"),
];
/// Bodies are made of what could be mistaken for framing, or for a target.
const BODY_PARTS: [&[u8]; 7] = [
    b"GET /<\"> HTTP/1.1\r\n",
    b"\r\n",
    b"0\r\n\r\n",
    b"content-length: 1\r\n",
    b"\"",
    b"\xff",
    &[b'<'; 5000],
];

#[derive(Clone, Debug)]
struct Request {
    target: (&'static [u8], &'static str),
    chunks: Vec<&'static [u8]>,
    is_chunked: bool,
    /// Adds a chunk extension, a trailer, an `Upgrade` that is never accepted, and a stray CRLF.
    has_extras: bool,
}

impl Request {
    fn wire(&self, target: &[u8]) -> Vec<u8> {
        let extra = |text: &'static str| if self.has_extras { text } else { "" };
        let mut body = self.chunks.concat();
        let mut framing = format!("Content-Length: {}", body.len());
        if self.is_chunked {
            framing = "TRANSFER-ENCODING:  Chunked ".to_owned();
            let chunk = |data: &&[u8]| {
                let size = format!("{:04X}{}\r\n", data.len(), extra(" ;a=\"<\""));
                [size.as_bytes(), data, b"\r\n"].concat()
            };
            body = self.chunks.iter().flat_map(chunk).collect();
            body.extend(format!("0\r\n{}\r\n", extra("a: GET \"\r\n")).bytes());
        }
        let headers =
            format!(" HTTP/1.1\r\nb: <\">\r\n{}{framing}\r\n\r\n", extra("upgrade: h2c\n"));
        [b"POST ", target, headers.as_bytes(), &body, extra("\r\n").as_bytes()].concat()
    }
}

fn requests() -> impl Strategy<Value = Vec<Request>> {
    let parts = (select(&TARGETS), vec(select(&BODY_PARTS), 0..4), any::<bool>(), any::<bool>());
    let request = parts.prop_map(|(target, chunks, is_chunked, has_extras)| Request {
        target,
        chunks,
        is_chunked,
        has_extras,
    });
    vec(request, 1..5)
}

fn sent(requests: &[Request]) -> Vec<u8> {
    requests.iter().flat_map(|request| request.wire(request.target.0)).collect()
}

fn piece_lengths() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..4usize, 1..100usize, 1..10_000usize], 1..8)
}

/// Sends `bytes` in pieces of these lengths, while `read` has the other end.
fn through<T>(
    bytes: &[u8],
    lengths: &[usize],
    read: impl AsyncFnOnce(ClientStream<tokio::io::DuplexStream>) -> T,
) -> T {
    let (mut client, server) = tokio::io::duplex(1 << 20);
    let send = async {
        let (mut rest, mut lengths) = (bytes, lengths.iter().cycle());
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.len().min(*lengths.next().unwrap()));
            client.write_all(piece).await.ok();
            tokio::task::yield_now().await;
            rest = later;
        }
        client.shutdown().await.unwrap();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::join!(send, read(ClientStream::new(server, None))).1 })
}

fn passed_on(bytes: &[u8], lengths: &[usize]) -> Vec<u8> {
    through(bytes, lengths, async |mut stream| {
        let mut passed = Vec::with_capacity(lengths[0]);
        stream.read_to_end(&mut passed).await.unwrap();
        passed
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_byte_outside_the_targets_stays(requests in requests(), lengths in piece_lengths()) {
        let expected = requests.iter().flat_map(|request| request.wire(request.target.1.as_bytes()));
        prop_assert!(passed_on(&sent(&requests), &lengths) == Vec::from_iter(expected));
    }

    #[test]
    fn hyper_reads_the_same_requests_and_bodies(requests in requests(), lengths in piece_lengths()) {
        let seen = Shared::new(Vec::new());
        let note = |request: hyper::Request<Incoming>| async {
            let target = request.uri().to_string();
            let body = request.collect().await.unwrap().to_bytes();
            seen.lock().push((target, body.to_vec()));
            Ok::<_, Infallible>(hyper::Response::new(Empty::<Bytes>::new()))
        };
        through(&sent(&requests), &lengths, async |stream| {
            let mut server = Builder::new();
            server.half_close(true).serve_connection(TokioIo::new(stream), service_fn(note)).await.ok();
        });
        let expected = requests.iter().map(|request| (request.target.1.to_owned(), request.chunks.concat()));
        prop_assert!(*seen.lock() == Vec::from_iter(expected));
    }

    #[test]
    fn nothing_changes_after_a_switch_of_protocols(requests in requests(), lengths in piece_lengths()) {
        for start in [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"] {
            let bytes = [start, &sent(&requests)].concat();
            prop_assert!(passed_on(&bytes, &lengths) == bytes);
        }
    }
}
