//! Bodies stream through the proxy. Only a bounded part of one is ever kept: for a retry, for
//! a mirror, or to find its length.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::body::{Body as HttpBody, Bytes, Frame, Incoming, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::pool::Lease;
use crate::error::describe;
use crate::http::Refusal;
use crate::task::Shared;

/// A request whose body is longer than this is not sent again once it has been sent.
const REPLAYED_BYTES: usize = 64 * 1024;
/// A mirror that falls this far behind is cut off, so that it never slows the request.
const MIRROR_LAG_BYTES: usize = 1024 * 1024;
/// A body is buffered up to this length. All of them together have `BUFFERS`, beyond the first
/// `REPLAYED_BYTES` of each, so that large uploads cannot take the length from small ones.
const BUFFERED_BYTES: usize = 32 * 1024 * 1024;
static BUFFERS: Semaphore = Semaphore::const_new(8 * BUFFERED_BYTES);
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
    /// What the client has yet to send. This is `None` once that has ended, or is no longer wanted.
    rest: Option<Incoming>,
    /// What has been read from the client, and by no attempt yet.
    buffered: VecDeque<Frame<Bytes>>,
    buffer_room: Vec<SemaphorePermit<'static>>,
    /// All frames so far, or `None` once they have outgrown `room`.
    seen: Option<Vec<Frame<Bytes>>>,
    room: usize,
    /// Only the latest attempt may read.
    attempt: u32,
    reader: Option<Waker>,
    mirrors: Vec<(mpsc::UnboundedSender<Copied>, Arc<Semaphore>)>,
    length: u64,
    limit: u64,
    /// Why the body cannot be sent on.
    fault: Option<Refusal>,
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
            rest: Some(rest),
            buffered: VecDeque::new(),
            buffer_room: Vec::new(),
            seen: Some(Vec::new()),
            room: 0,
            attempt: 0,
            reader: None,
            mirrors: Vec::new(),
            length: 0,
            limit: limit.unwrap_or(u64::MAX),
            fault: None,
            progress: Progress::AwaitingClient,
        };
        Self((!body.is_end_stream()).then(|| Shared::new(source(body))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Fails if the client is at fault. A body that has announced its length is known to be too
    /// large before any of it is read.
    pub fn check(&self) -> Result<(), Refusal> {
        let Some(source) = &self.0 else { return Ok(()) };
        let source = source.lock();
        let announced = source.rest.as_ref().map_or(0, |rest| rest.size_hint().lower());
        source.fault.clone().map_or_else(|| source.check_length(announced), Err)
    }

    /// Reads the body into memory, and returns its length. It is `None` if not all of it can be
    /// kept, or if it has trailers, which a body with a length cannot have.
    pub async fn buffer(&self) -> Result<Option<u64>, Refusal> {
        let Some(shared) = &self.0 else { return Ok(Some(0)) };
        let mut size = 0;
        while let Some(frame) = poll_fn(|context| shared.lock().poll_client(context)).await {
            let (frame, mut source) = (frame?, shared.lock());
            let (cost, is_data) = (cost(&frame), frame.is_data());
            // A frame would keep all of the buffer that hyper has read it into.
            source.buffered.push_back(frame.map_data(|data| Bytes::copy_from_slice(&data)));
            size += cost;
            if !is_data || size > BUFFERED_BYTES {
                return Ok(None);
            }
            if size > REPLAYED_BYTES {
                let Ok(room) = BUFFERS.try_acquire_many(cost as u32) else { return Ok(None) };
                source.buffer_room.push(room);
            }
        }
        Ok(Some(shared.lock().length))
    }

    pub fn ending_on_drop(&self) -> UnwantedBody {
        UnwantedBody(self.0.clone())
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
        source.supersede_attempt();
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

/// Ends the upload when it is dropped, so that the client can get to read its answer.
pub struct UnwantedBody(Option<Shared<Source>>);

impl Drop for UnwantedBody {
    fn drop(&mut self) {
        if let Some(source) = &self.0 {
            let mut source = source.lock();
            source.supersede_attempt();
            source.rest = None;
        }
    }
}

impl Source {
    /// The attempt must learn that it is over, or its connection would wait for ever.
    fn supersede_attempt(&mut self) {
        self.attempt += 1;
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn check_length(&self, more: u64) -> Result<(), Refusal> {
        if self.length.saturating_add(more) <= self.limit {
            return Ok(());
        }
        let cause = format!("the body is larger than its proxy-body-size of {} bytes", self.limit);
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause))
    }

    fn poll_client(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(self.fault.clone().map(Err)) };
        let next = ready!(Pin::new(rest).poll_frame(context)).map(|frame| {
            let frame = frame.map_err(|error| {
                Refusal::bad_request(format!("the client's body: {}", describe(&error.into())))
            })?;
            self.length += frame.data_ref().map_or(0, Bytes::len) as u64;
            self.check_length(0).map(|()| frame)
        });
        if !matches!(next, Some(Ok(_))) {
            self.rest = None;
            self.fault = next.as_ref().and_then(|failed| failed.as_ref().err().cloned());
        }
        Poll::Ready(next)
    }

    fn has_ended(&self) -> bool {
        self.buffered.is_empty() && self.rest.as_ref().is_none_or(Incoming::is_end_stream)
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
            return Poll::Ready(Some(Err("the attempt is over".into())));
        }
        if let Some(frame) = source.seen.as_ref().and_then(|seen| seen.get(*position)) {
            *position += 1;
            let frame = copy(frame);
            source.progress = match source.seen.as_ref().is_some_and(|seen| seen.len() == *position)
                && source.has_ended()
            {
                true => Progress::Sent(Some(Instant::now())),
                false => Progress::Writing(Instant::now()),
            };
            return Poll::Ready(Some(Ok(frame)));
        }
        source.reader = Some(context.waker().clone());
        source.progress = Progress::AwaitingClient;
        let next = match source.buffered.pop_front() {
            Some(frame) => Some(Ok(frame)),
            None => ready!(source.poll_client(context)),
        };
        let next = next.map(|frame| frame.map_err(|refusal| refusal.cause.into()));
        *position += 1;
        match &next {
            Some(Ok(frame)) => source.note(frame),
            // A body that the client has broken off must not pass for a whole one in the next attempt.
            Some(Err(_)) => (source.seen, source.mirrors) = (None, Vec::new()),
            None => {}
        }
        source.progress = Progress::Writing(Instant::now());
        if next.is_none() || source.has_ended() {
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
    _kept: (Lease, Option<UnwantedBody>),
}

impl ResponseBody {
    pub fn boxed(
        inner: Incoming,
        deadline: Option<Instant>,
        longest_stall: Option<Duration>,
        _kept: (Lease, Option<UnwantedBody>),
    ) -> Body {
        let deadline = deadline.map(|it| Box::pin(sleep_until(it)));
        Self { inner, deadline, longest_stall, stall: None, _kept }.boxed_unsync()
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
