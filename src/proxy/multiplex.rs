//! HTTP/2 connections to pods. While one is in use, it carries the streams of one client only.
//!
//! Streams of a connection share its window and its fate. An upload that the pod does not read, or
//! a response that breaks the protocol, must hold up and cut no other client.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Poll, ready};

use hyper::client::conn::http2;
use hyper_util::rt::TokioExecutor;

use super::body::Body;
use super::pool::{Hold, Key, PodStream, Returning};
use super::{CONNECTION_WINDOW, LONGEST_HEAD, STREAM_WINDOW};
use crate::task::Shared;

/// The connection's window has room for this many streams that nobody reads.
const MOST_STREAMS: usize = 100;

#[derive(Clone)]
pub struct Http2Connection {
    pub sender: http2::SendRequest<Body>,
    /// Only the driver knows the pod's settings. It is `None` once the connection has ended.
    driver: Shared<Option<http2::Connection<PodStream, Body, TokioExecutor>>>,
}

impl Http2Connection {
    pub async fn open(stream: PodStream, hold: Hold) -> hyper::Result<Self> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            // Until the pod has named its limit, a second stream could be one too many.
            .initial_max_send_streams(1)
            .max_header_list_size(LONGEST_HEAD)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(stream)
            .await?;
        let connection = Self { sender, driver: Shared::new(Some(driver)) };
        let shared = connection.driver.clone();
        tokio::spawn(poll_fn(move |context| {
            let (_held, mut driver) = (&hold, shared.lock());
            if let Some(running) = driver.as_mut() {
                ready!(Pin::new(running).poll(context)).ok();
            }
            *driver = None;
            Poll::Ready(())
        }));
        Ok(connection)
    }

    fn most_streams(&self) -> usize {
        let driver = self.driver.lock();
        driver.as_ref().map_or(0, |driver| driver.current_max_send_streams().min(MOST_STREAMS))
    }
}

/// A connection while it has streams. It goes back to the pool after the last.
struct InUse {
    connection: Http2Connection,
    returning: Returning,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.returning.put_http2(self.connection.clone());
    }
}

/// One stream's place on a connection. The request's body keeps it too, which may outlast the response.
#[derive(Clone)]
pub struct Stream(Arc<Place>);

struct Place(Arc<InUse>);

impl Stream {
    pub fn sender(&self) -> http2::SendRequest<Body> {
        self.0.0.connection.sender.clone()
    }

    pub fn hold(&self) -> Hold {
        self.0.0.returning.hold.clone()
    }
}

/// The connections that one client is using.
#[derive(Default)]
pub struct Multiplexed(Shared<Vec<(Key, Weak<InUse>)>>);

impl Multiplexed {
    /// Returns a place on one of them, if one has room.
    pub(super) fn join(&self, key: Key) -> Option<Stream> {
        let mut all = self.0.lock();
        all.retain(|(_, connection)| connection.strong_count() > 0);
        let to_pod = all.iter().filter(|(own, _)| *own == key);
        let has_room =
            |used: &Arc<InUse>| Arc::strong_count(used) <= used.connection.most_streams();
        let used = to_pod.filter_map(|(_, connection)| connection.upgrade()).find(has_room)?;
        Some(Stream(Arc::new(Place(used))))
    }

    /// Makes a connection that has no streams this client's, and returns the first place on it.
    pub(super) fn adopt(&self, connection: Http2Connection, returning: Returning) -> Stream {
        let key = returning.key;
        let used = Arc::new(InUse { connection, returning });
        self.0.lock().push((key, Arc::downgrade(&used)));
        Stream(Arc::new(Place(used)))
    }
}
