//! Streams a backend's response to the client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body as HttpBody, Bytes, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::body::{Body, Error, Polled, UploadAborter};
use super::pool::Lease;

/// A backend's response, which is cut off at the rule's deadline, or when it stalls.
pub struct ResponseBody {
    inner: Incoming,
    deadline: Option<Pin<Box<Sleep>>>,
    stall_timeout: Option<Duration>,
    /// Runs only while waiting for the backend, so a slow client does not trigger it.
    stall: Option<Pin<Box<Sleep>>>,
    _kept: (Lease, Option<UploadAborter>),
}

impl ResponseBody {
    pub fn boxed(
        inner: Incoming,
        deadline: Option<Instant>,
        stall_timeout: Option<Duration>,
        _kept: (Lease, Option<UploadAborter>),
    ) -> Body {
        let deadline = deadline.map(|deadline| Box::pin(sleep_until(deadline)));
        Self { inner, deadline, stall_timeout, stall: None, _kept }.boxed_unsync()
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready())
        {
            return Poll::Ready(Some(Err("the rule's timeout has ended the response".into())));
        }
        let polled = Pin::new(&mut self.inner).poll_frame(context).map_err(Error::from);
        let Some(limit) = self.stall_timeout.filter(|_| polled.is_pending()) else {
            self.stall = None;
            return polled;
        };
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(context));
        Poll::Ready(Some(Err("the backend has stalled in its response".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
