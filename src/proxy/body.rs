//! Bodies stream through the proxy. Only a bounded part of one is ever kept, for a retry or a mirror.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as HttpBody, Bytes, Frame, Incoming, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::pool::Lease;
use crate::task::Shared;

/// A request whose body is longer than this is not sent again once it has been sent.
const REPLAYED_BYTES: usize = 64 * 1024;
/// A mirror that falls this far behind is cut off, so that it never slows the request.
const MIRROR_LAG_BYTES: usize = 1024 * 1024;
/// What a frame costs beside its data. Counting it keeps tiny frames from using more than the limits.
const FRAME_OVERHEAD: usize = 64;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;
pub type Body = UnsyncBoxBody<Bytes, Error>;

pub fn full(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(Error::from).boxed_unsync()
}

fn copy(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.data_ref() {
        Some(data) => Frame::data(data.clone()),
        None => Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default()),
    }
}

fn cost(frame: &Frame<Bytes>) -> usize {
    frame.data_ref().map_or(0, Bytes::len) + FRAME_OVERHEAD
}

/// A request's body, from which each attempt reads. It is `None` if there is no body.
pub struct RequestBody(Option<Shared<Source>>);

struct Source {
    rest: Incoming,
    /// All frames so far, or `None` once they have outgrown `room`.
    seen: Option<Vec<Frame<Bytes>>>,
    room: usize,
    /// Only the latest attempt may read.
    attempt: u32,
    reader: Option<Waker>,
    mirrors: Vec<(mpsc::UnboundedSender<Copied>, Arc<Semaphore>)>,
    /// How many more bytes it may have, or `None` once it has had too many.
    allowance: Option<u64>,
    progress: Progress,
}

/// How far a body has got on its way to the backend.
#[derive(Clone, Copy)]
pub enum Progress {
    AwaitingClient,
    /// The backend's connection was given the last frame at this time, and has not asked for the next.
    Writing(Instant),
    /// There is no time for a request without a body.
    Sent(Option<Instant>),
}

/// `None` says that the body has ended. A channel that closes without it was cut off.
type Copied = Option<(Frame<Bytes>, OwnedSemaphorePermit)>;

impl RequestBody {
    pub const NONE: Self = Self(None);

    pub fn new(body: Incoming, limit: Option<u64>) -> Self {
        let source = |rest| Source {
            rest,
            seen: Some(Vec::new()),
            room: 0,
            attempt: 0,
            reader: None,
            mirrors: Vec::new(),
            allowance: Some(limit.unwrap_or(u64::MAX)),
            progress: Progress::AwaitingClient,
        };
        Self((!body.is_end_stream()).then(|| Shared::new(source(body))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A body that has announced its length is known to be too large before any of it is read.
    pub fn is_too_large(&self) -> bool {
        self.0.as_ref().is_some_and(|source| {
            let source = source.lock();
            source.allowance.is_none_or(|left| source.rest.size_hint().lower() > left)
        })
    }

    pub fn progress(&self) -> Progress {
        self.0.as_ref().map_or(Progress::Sent(None), |source| source.lock().progress)
    }

    /// Call this before the first attempt.
    pub fn keep_for_replay(&self) {
        if let Some(source) = &self.0 {
            source.lock().room = REPLAYED_BYTES;
        }
    }

    /// Returns the whole body for one more attempt, unless part of it has gone for good.
    pub fn attempt(&self) -> Option<Body> {
        let Some(shared) = &self.0 else { return Some(Body::default()) };
        let mut source = shared.lock();
        source.seen.as_ref()?;
        source.attempt += 1;
        // The earlier attempt must learn that it is over, or its connection would wait for ever.
        source.reader.take().into_iter().for_each(Waker::wake);
        Some(Attempt { source: shared.clone(), number: source.attempt, position: 0 }.boxed_unsync())
    }

    /// Returns a body that gets each frame as the attempts read it.
    pub fn mirror(&self) -> Body {
        let Some(source) = &self.0 else { return Body::default() };
        let (sender, receiver) = mpsc::unbounded_channel();
        source.lock().mirrors.push((sender, Arc::new(Semaphore::new(MIRROR_LAG_BYTES))));
        Mirrored(receiver).boxed_unsync()
    }
}

impl Source {
    fn admit(&mut self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, Error> {
        let length = frame.data_ref().map_or(0, Bytes::len) as u64;
        self.allowance = self.allowance.and_then(|left| left.checked_sub(length));
        self.allowance
            .map(|_| frame)
            .ok_or_else(|| "the body is larger than the rule allows".into())
    }

    fn note(&mut self, frame: &Frame<Bytes>) {
        match (self.room.checked_sub(cost(frame)), &mut self.seen) {
            (Some(room), Some(seen)) => {
                self.room = room;
                seen.push(copy(frame));
            }
            _ => self.seen = None,
        }
        self.mirrors.retain(|(sender, room)| {
            let permit = u32::try_from(cost(frame))
                .ok()
                .and_then(|it| room.clone().try_acquire_many_owned(it).ok());
            permit.is_some_and(|permit| sender.send(Some((copy(frame), permit))).is_ok())
        });
    }
}

struct Attempt {
    source: Shared<Source>,
    number: u32,
    position: usize,
}

impl HttpBody for Attempt {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let Self { source, number, position } = self.get_mut();
        let mut source = source.lock();
        if source.attempt != *number {
            return Poll::Ready(Some(Err("a later attempt has the body".into())));
        }
        if let Some(frame) = source.seen.as_ref().and_then(|seen| seen.get(*position)) {
            *position += 1;
            let frame = copy(frame);
            source.progress = match source.seen.as_ref().is_some_and(|seen| seen.len() == *position)
                && source.rest.is_end_stream()
            {
                true => Progress::Sent(Some(Instant::now())),
                false => Progress::Writing(Instant::now()),
            };
            return Poll::Ready(Some(Ok(frame)));
        }
        source.reader = Some(context.waker().clone());
        source.progress = Progress::AwaitingClient;
        let next = ready!(Pin::new(&mut source.rest).poll_frame(context));
        let next = next.map(|frame| source.admit(frame?));
        *position += 1;
        match &next {
            Some(Ok(frame)) => source.note(frame),
            // A body that the client has broken off must not pass for a whole one in the next attempt.
            Some(Err(_)) => (source.seen, source.mirrors) = (None, Vec::new()),
            None => {}
        }
        source.progress = Progress::Writing(Instant::now());
        if next.is_none() || source.rest.is_end_stream() {
            source.progress = Progress::Sent(Some(Instant::now()));
            source.mirrors.drain(..).for_each(|(sender, _)| drop(sender.send(None)));
        }
        Poll::Ready(next)
    }
}

struct Mirrored(mpsc::UnboundedReceiver<Copied>);

impl HttpBody for Mirrored {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        self.0.poll_recv(context).map(|copied| match copied {
            Some(Some((frame, _room))) => Some(Ok(frame)),
            Some(None) => None,
            None => Some(Err("the mirror has fallen behind, or the request was broken off".into())),
        })
    }
}

/// A backend's response, which is cut off at the rule's deadline, or when it stalls.
pub struct ResponseBody {
    inner: Incoming,
    deadline: Option<Pin<Box<Sleep>>>,
    longest_stall: Option<Duration>,
    /// This runs only while the backend is waited for, and so not for a client that is slow to read.
    stall: Option<Pin<Box<Sleep>>>,
    _lease: Lease,
}

impl ResponseBody {
    pub fn boxed(
        inner: Incoming,
        deadline: Option<Instant>,
        longest_stall: Option<Duration>,
        _lease: Lease,
    ) -> Body {
        let deadline = deadline.map(|it| Box::pin(sleep_until(it)));
        Self { inner, deadline, longest_stall, stall: None, _lease }.boxed_unsync()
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
        let Some(limit) = self.longest_stall.filter(|_| polled.is_pending()) else {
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
