//! Which requests share an HTTP/2 connection to a pod, and that none suffers from another.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::timeout;

use super::*;

/// A pod that allows ten streams and has the smallest usual window. Each response stays open.
struct StingyPod {
    gateway: Gateway,
    connections: Arc<AtomicUsize>,
}

async fn answer(
    request: Request<Incoming>,
) -> Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>> {
    let mut response = Response::builder();
    let unread = match request.uri().path() {
        "/app/unread" => Some(request),
        "/app/huge" => {
            response = response.header("huge", "\t~".repeat(1_000_000));
            None
        }
        _ => request.collect().await.ok().and(None),
    };
    let never = async move {
        let _kept = unread;
        std::future::pending::<Option<Result<HeaderMap, Infallible>>>().await
    };
    response.body(Full::new(Bytes::new()).with_trailers(never)).unwrap()
}

impl StingyPod {
    fn start() -> Self {
        let pod = Pod::new();
        let gateway = Gateway::new(rule_to(upstream(&[pod.endpoint()], true)));
        pod.0.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(pod.0).unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        let counted = connections.clone();
        tokio::spawn(async move {
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                counted.fetch_add(1, Ordering::Relaxed);
                let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                server.max_concurrent_streams(10).initial_connection_window_size(65_535);
                let service =
                    service_fn(async |request| Ok::<_, Infallible>(answer(request).await));
                tokio::spawn(server.serve_connection(stream, service));
            }
        });
        Self { gateway, connections }
    }

    async fn client(&self) -> Client {
        let stream = tokio::net::TcpStream::connect(self.gateway.address).await.unwrap();
        let (sender, driver) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(driver);
        Client(sender)
    }
}

struct Client(SendRequest<Full<Bytes>>);

impl Client {
    async fn post(&mut self, path: &str, length: usize) -> Response<Incoming> {
        let request = Request::post(format!("http://h{path}")).body(vec![0; length].into());
        timeout(DEADLINE, self.0.send_request(request.unwrap())).await.unwrap().unwrap()
    }
}

#[test]
fn an_upload_that_the_pod_does_not_read_holds_up_no_other_client() {
    sealed(async {
        let pod = StingyPod::start();
        let _stuck = pod.client().await.post("/app/unread", 1_000_000).await;
        assert_eq!(pod.client().await.post("/app", 100_000).await.status(), 200);
    });
}

#[test]
fn a_clients_streams_share_a_connection_up_to_the_pods_own_limit() {
    sealed(async {
        let pod = StingyPod::start();
        let (mut client, mut open) = (pod.client().await, Vec::new());
        for _ in 0..25 {
            open.push(client.post("/app", 0).await);
        }
        assert!(open.iter().all(|response| response.status() == 200));
        assert_eq!(pod.connections.load(Ordering::Relaxed), 3);
    });
}

#[test]
fn a_response_head_that_ends_its_connection_cuts_no_other_clients_stream() {
    sealed(async {
        let pod = StingyPod::start();
        let mut open = pod.client().await.post("/app", 0).await;
        assert_eq!(pod.client().await.post("/app/huge", 0).await.status(), 502);
        assert_eq!(pod.client().await.post("/app", 0).await.status(), 200);
        let cut = timeout(std::time::Duration::from_millis(100), open.body_mut().collect()).await;
        assert!(cut.is_err(), "the stream has ended");
    });
}
