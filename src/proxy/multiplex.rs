//! HTTP/2 connections to pods. While one is in use, it carries the streams of one client only.
//!
//! Streams share their connection's flow-control window and its errors. An unread upload or a protocol
//! error must not stall or reset another client's streams.

use std::sync::{Arc, Weak};

use hyper::client::conn::http2;

use super::body::Body;
use super::connection::{Connection, Http2Connection};
use super::idle::{Key, ReturnHandle};
use crate::task::Shared;

/// A connection with open streams. It returns to the pool after the last one.
struct InUse {
    connection: Http2Connection,
    return_handle: ReturnHandle,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.return_handle.put(Connection::Http2(self.connection.clone()));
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
