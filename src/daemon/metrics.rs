//! Serves /metrics, /healthz and /readyz on `--metrics-address`.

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

use super::controls::Controls;
use crate::error::failure;
use crate::os;
use crate::task::{Task, spawn, within};

const DEADLINE: Duration = Duration::from_secs(15);
const MAX_CLIENTS: usize = 16;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(address: SocketAddr, controls: Arc<Controls>) -> Result<Task> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        let what = format!("cannot serve metrics on {address}: {error}");
        failure(what, "choose another --metrics-address")
    })?;
    tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
    let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
    Ok(spawn(async move {
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (stream, _) = os::accept(&listener, "metrics: ").await;
            let serving = serve_client(stream, controls.clone());
            tokio::spawn(async move { (within(DEADLINE, serving).await, permit) });
        }
    }))
}

async fn serve_client(stream: TcpStream, controls: Arc<Controls>) -> Result<()> {
    let service = service_fn(|request| answer(request, &controls));
    let mut server = http1::Builder::new();
    // An idle keep-alive connection would occupy one of the few permits.
    server.keep_alive(false).half_close(true).title_case_headers(true).max_buf_size(MAX_HEAD_BYTES);
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}

async fn answer(request: Request<Incoming>, controls: &Controls) -> Result<Response<String>> {
    let (reporter, measures) = (&controls.reporter, &controls.environment.measures);
    let plain = |status, text: &str| response(status, PLAIN_TEXT, format!("{text}\n"));
    let unavailable = |why: &str| plain(StatusCode::SERVICE_UNAVAILABLE, why);
    match request.uri().path() {
        "/metrics" => match reporter.report().await {
            Ok(report) => response(StatusCode::OK, OPEN_METRICS, measures.encode_with(&report)?),
            Err(error) => unavailable(&error.to_string()),
        },
        "/healthz" | "/readyz" if reporter.stopping.is_cancelled() => {
            unavailable("kindlb is stopping")
        }
        "/readyz" if let Some(why) = reporter.why_not_ready() => unavailable(&why),
        "/healthz" | "/readyz" => plain(StatusCode::OK, "ok"),
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}

fn response(status: StatusCode, content_type: &str, body: String) -> Result<Response<String>> {
    Ok(Response::builder().status(status).header(header::CONTENT_TYPE, content_type).body(body)?)
}
