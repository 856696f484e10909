//! Serves /metrics, /healthz and /readyz on `--metrics-address`.

mod encode;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

pub use self::encode::Measures;
use super::{Health, Reporter};
use crate::error::failure;
use crate::os;
use crate::task::{Task, spawn, within};

const DEADLINE: Duration = Duration::from_secs(15);
const MAX_CLIENTS: usize = 16;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(
    address: SocketAddr,
    reporter: Arc<dyn Reporter>,
    measures: Measures,
) -> Result<Task> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        let what = format!("cannot serve metrics on {address}: {error}");
        failure(what, "choose another --metrics-address")
    })?;
    tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
    let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
    Ok(spawn(async move {
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (stream, _) = os::accept(&listener, "metrics: ").await;
            let serving = serve_client(stream, reporter.clone(), measures.clone());
            tokio::spawn(async move { (within(DEADLINE, serving).await, permit) });
        }
    }))
}

async fn serve_client(
    stream: TcpStream,
    reporter: Arc<dyn Reporter>,
    measures: Measures,
) -> Result<()> {
    let service = service_fn(|request| answer(request, &*reporter, &measures));
    let mut server = http1::Builder::new();
    // An idle keep-alive connection would occupy one of the few permits.
    server.keep_alive(false).half_close(true).title_case_headers(true).max_buf_size(MAX_HEAD_BYTES);
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}

async fn answer(
    request: Request<Incoming>,
    reporter: &dyn Reporter,
    measures: &Measures,
) -> Result<Response<String>> {
    let plain = |status, text: &str| response(status, PLAIN_TEXT, format!("{text}\n"));
    let unavailable = |why: &str| plain(StatusCode::SERVICE_UNAVAILABLE, why);
    match (request.uri().path(), reporter.health()) {
        ("/metrics", _) => match within(super::DEADLINE, reporter.report()).await {
            Ok(report) => response(StatusCode::OK, OPEN_METRICS, measures.encode_with(&report)?),
            Err(error) => unavailable(&error.to_string()),
        },
        ("/healthz" | "/readyz", Health::Stopping) => unavailable("kindlb is stopping"),
        ("/readyz", Health::NotReady(why)) => unavailable(&why),
        ("/healthz" | "/readyz", _) => plain(StatusCode::OK, "ok"),
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}

fn response(status: StatusCode, content_type: &str, body: String) -> Result<Response<String>> {
    Ok(Response::builder().status(status).header(header::CONTENT_TYPE, content_type).body(body)?)
}
