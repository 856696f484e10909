//! HTTP/2 connections to pods. While one is in use, it carries the streams of one client only.
//!
//! Streams share their connection's flow-control window and its errors. An unread upload or a protocol
//! error must not stall or reset another client's streams.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Poll, ready};

use hyper::client::conn::http2;
use hyper_util::rt::TokioExecutor;

use super::body::Body;
use super::pool::{Key, PodStream, Reservation, ReturnHandle};
use super::{CONNECTION_WINDOW, MAX_HEAD_BYTES, STREAM_WINDOW};
use crate::task::Shared;

/// The connection's window has room for this many streams that nobody reads.
const MAX_STREAMS: usize = 100;

#[derive(Clone)]
pub struct Http2Connection {
    pub sender: http2::SendRequest<Body>,
    /// Kept because only the driver knows the pod's SETTINGS. `None` once the connection has ended.
    driver: Shared<Option<http2::Connection<PodStream, Body, TokioExecutor>>>,
}

impl Http2Connection {
    pub async fn open(stream: PodStream, reservation: Reservation) -> hyper::Result<Self> {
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
            let (_held, mut driver) = (&reservation, shared.lock());
            if let Some(running) = driver.as_mut() {
                ready!(Pin::new(running).poll(context)).ok();
            }
            *driver = None;
            Poll::Ready(())
        }));
        Ok(connection)
    }

    fn max_streams(&self) -> usize {
        let driver = self.driver.lock();
        driver.as_ref().map_or(0, |driver| driver.current_max_send_streams().min(MAX_STREAMS))
    }
}

/// A connection with open streams. It returns to the pool after the last one.
struct InUse {
    connection: Http2Connection,
    return_handle: ReturnHandle,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.return_handle.put_http2(self.connection.clone());
    }
}

/// One stream's share of a connection. The request's body holds a clone, because it may outlive the response.
#[derive(Clone)]
pub struct Stream(Arc<StreamPermit>);

struct StreamPermit(Arc<InUse>);

impl Stream {
    pub fn sender(&self) -> http2::SendRequest<Body> {
        self.0.0.connection.sender.clone()
    }

    pub fn reservation(&self) -> Reservation {
        self.0.0.return_handle.reservation.clone()
    }
}

/// The connections that one client is using.
#[derive(Default)]
pub struct Multiplexed(Shared<Vec<(Key, Weak<InUse>)>>);

impl Multiplexed {
    /// Opens a stream on a connection to this pod that has spare capacity.
    pub(super) fn join(&self, key: Key) -> Option<Stream> {
        let mut all = self.0.lock();
        all.retain(|(_, connection)| connection.strong_count() > 0);
        let to_pod = all.iter().filter(|(own, _)| *own == key);
        let has_room = |used: &Arc<InUse>| Arc::strong_count(used) <= used.connection.max_streams();
        let used = to_pod.filter_map(|(_, connection)| connection.upgrade()).find(has_room)?;
        Some(Stream(Arc::new(StreamPermit(used))))
    }

    /// Assigns an idle connection to this client, and opens its first stream.
    pub(super) fn adopt(&self, connection: Http2Connection, return_handle: ReturnHandle) -> Stream {
        let key = return_handle.key;
        let used = Arc::new(InUse { connection, return_handle });
        self.0.lock().push((key, Arc::downgrade(&used)));
        Stream(Arc::new(StreamPermit(used)))
    }
}
