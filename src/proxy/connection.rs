//! One connection to a pod.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};

use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

use super::batching::Batching;
use super::body::Body;
use super::limits::{CONNECTION_WINDOW, MAX_HEAD_BYTES, STREAM_WINDOW};
use crate::task::Shared;

/// The connection's window has room for this many streams that nobody reads.
const MAX_STREAMS: usize = 100;

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

pub type PodStream = TokioIo<Batching<Box<dyn Io>>>;

pub enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(Http2Connection),
}

#[derive(Clone)]
pub struct Http2Connection {
    pub sender: http2::SendRequest<Body>,
    /// Kept because only the driver knows the pod's SETTINGS. `None` once the connection has ended.
    driver: Shared<Option<http2::Connection<PodStream, Body, TokioExecutor>>>,
}

impl Http2Connection {
    pub async fn open(stream: PodStream) -> hyper::Result<Self> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            // Until the pod's SETTINGS arrive, a second stream could exceed its limit.
            .initial_max_send_streams(1)
            .max_header_list_size(MAX_HEAD_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(stream)
            .await?;
        let connection = Self { sender, driver: Shared::new(Some(driver)) };
        let shared = connection.driver.clone();
        tokio::spawn(poll_fn(move |context| {
            let mut driver = shared.lock();
            if let Some(running) = driver.as_mut() {
                ready!(Pin::new(running).poll(context)).ok();
            }
            *driver = None;
            Poll::Ready(())
        }));
        Ok(connection)
    }

    pub fn max_streams(&self) -> usize {
        let driver = self.driver.lock();
        driver.as_ref().map_or(0, |driver| driver.current_max_send_streams().min(MAX_STREAMS))
    }
}
