//! Request bodies stream through the proxy. A bounded part may be buffered: for a retry, for a mirror, or
//! to find the length.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::{Body as _, Bytes, Frame, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc};
use tokio::time::Instant;

use crate::error::describe;
use crate::http::Refusal;
use crate::task::Shared;

/// A request with a longer body cannot be retried once it has been sent.
const REPLAYED_BYTES: usize = 64 * 1024;
/// A mirror that falls this far behind is cut off, so that it never slows the request.
const MIRROR_LAG_BYTES: usize = 1024 * 1024;
const MIRROR_CUT_OFF: &str = "the mirror has fallen behind, or the request was broken off";
/// The most that one body may buffer. Bytes beyond a body's first `REPLAYED_BYTES` also count against the
/// shared `BUFFERS`, so large uploads cannot stop small ones from getting a Content-Length.
const BUFFERED_BYTES: usize = 32 * 1024 * 1024;
static BUFFERS: Semaphore = Semaphore::const_new(8 * BUFFERED_BYTES);
/// The bookkeeping cost of a frame, counted so that tiny frames cannot exceed the memory limits.
const FRAME_OVERHEAD: usize = 64;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;
pub type Body = UnsyncBoxBody<Bytes, Error>;

pub fn full(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(Error::from).boxed_unsync()
}

/// Returns a body that keeps `kept` alive until it has been sent.
pub fn keeping(body: Body, kept: impl Send + 'static) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let keep = move |error| {
        let _kept = &kept;
        error
    };
    body.map_err(keep).boxed_unsync()
}

fn polled_by(poll_frame: impl FnMut(&mut Context<'_>) -> Polled + Send + 'static) -> Body {
    Body::new(StreamBody::new(futures::stream::poll_fn(poll_frame)))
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

/// A request's body, shared by all attempts. Holds `None` if there is no body.
pub struct RequestBody(Option<Shared<Source>>);

#[derive(Default)]
struct Source {
    /// The unread part of the client's body, or `None` once it has ended or been aborted.
    rest: Option<Incoming>,
    /// Frames that were read from the client, but not yet by an attempt.
    buffered: VecDeque<Frame<Bytes>>,
    buffer_permits: Vec<SemaphorePermit<'static>>,
    /// All frames so far, or `None` once they exceed `replay_capacity`.
    replay: Option<Vec<Frame<Bytes>>>,
    replay_capacity: usize,
    /// Only the latest attempt may read.
    attempt: u32,
    /// How many frames the latest attempt has read.
    position: usize,
    reader: Option<Waker>,
    mirrors: Vec<(mpsc::UnboundedSender<MirrorMessage>, Arc<Semaphore>)>,
    length: u64,
    /// The most bytes, and the setting that says so.
    limit: Option<(u64, &'static str)>,
    /// The error that ended the client's body.
    error: Option<Refusal>,
    progress: Progress,
}

/// How far a body has got on its way to the backend.
#[derive(Clone, Copy, Default)]
pub enum Progress {
    #[default]
    AwaitingClient,
    /// The backend's connection took a frame at this time, and has not asked for the next.
    Writing(Instant),
    /// When the last frame was sent, or `None` without a body.
    Sent(Option<Instant>),
}

/// `None` marks the end of the body. A channel that closes without it was cut off.
type MirrorMessage = Option<(Frame<Bytes>, OwnedSemaphorePermit)>;

impl RequestBody {
    pub const NONE: Self = Self(None);

    pub fn new(body: Option<Incoming>) -> Self {
        let source =
            |rest| Source { rest: Some(rest), replay: Some(Vec::new()), ..Source::default() };
        Self(body.filter(|body| !body.is_end_stream()).map(|body| Shared::new(source(body))))
    }

    /// Sets the limit of the rule that has taken the request.
    pub fn set_limit(&self, limit: Option<u64>) {
        if let Some(source) = &self.0 {
            source.lock().limit = limit.map(|bytes| (bytes, "proxy-body-size"));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Fails if the client's body is malformed or too large. A Content-Length is checked before any read.
    pub fn check(&self) -> Result<(), Refusal> {
        let Some(source) = &self.0 else { return Ok(()) };
        let source = source.lock();
        let announced = source.rest.as_ref().map_or(0, |rest| rest.size_hint().lower());
        source.error.clone().map_or_else(|| source.check_length(announced), Err)
    }

    /// Reads the body into memory and returns its length. Returns `None` if the body is too large to
    /// buffer, or has trailers, which need chunked encoding.
    pub async fn buffer(&self) -> Result<Option<u64>, Refusal> {
        let Some(shared) = &self.0 else { return Ok(Some(0)) };
        let mut size = 0;
        while let Some(frame) = poll_fn(|context| shared.lock().poll_client(context)).await {
            let (frame, mut source) = (frame?, shared.lock());
            let (cost, is_data) = (cost(&frame), frame.is_data());
            // Copy the data, or the frame would pin hyper's whole read buffer.
            source.buffered.push_back(frame.map_data(|data| Bytes::copy_from_slice(&data)));
            size += cost;
            if !is_data || size > BUFFERED_BYTES {
                return Ok(None);
            }
            if size > REPLAYED_BYTES {
                let Ok(permit) = BUFFERS.try_acquire_many(cost as u32) else { return Ok(None) };
                source.buffer_permits.push(permit);
            }
        }
        Ok(Some(shared.lock().length))
    }

    /// Reads the body into memory, and returns a copy. Call this before the first attempt.
    pub async fn read_whole(&self, limit: u64) -> Result<Bytes, Refusal> {
        let Some(shared) = &self.0 else { return Ok(Bytes::new()) };
        let tighter = shared.lock().limit.into_iter().chain([(limit, "forwardBody.maxSize")]).min();
        shared.lock().limit = tighter;
        self.check()?;
        let length = self.buffer().await?;
        let buffered = &shared.lock().buffered;
        if length.is_none() && !buffered.back().is_some_and(Frame::is_trailers) {
            let cause = "the body is larger than the proxy has room for, to show it to the authentication service";
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        Ok(Vec::from_iter(buffered.iter().filter_map(Frame::data_ref).cloned()).concat().into())
    }

    pub fn abort_on_drop(&self) -> UploadAborter {
        UploadAborter(self.0.clone())
    }

    pub fn progress(&self) -> Progress {
        self.0.as_ref().map_or(Progress::Sent(None), |source| source.lock().progress)
    }

    /// Call this before the first attempt.
    pub fn keep_for_replay(&self) {
        if let Some(source) = &self.0 {
            source.lock().replay_capacity = REPLAYED_BYTES;
        }
    }

    /// Returns the whole body for another attempt, or `None` if it can no longer be replayed.
    pub fn attempt(&self) -> Option<Body> {
        let Some(shared) = &self.0 else { return Some(Body::default()) };
        let mut source = shared.lock();
        source.replay.as_ref()?;
        source.supersede_attempt();
        let (shared, number) = (shared.clone(), source.attempt);
        Some(polled_by(move |context| shared.lock().poll_attempt(number, context)))
    }

    /// Returns a body that gets each frame as the attempts read it.
    pub fn mirror(&self) -> Body {
        let Some(source) = &self.0 else { return Body::default() };
        let (sender, mut receiver) = mpsc::unbounded_channel();
        source.lock().mirrors.push((sender, Arc::new(Semaphore::new(MIRROR_LAG_BYTES))));
        polled_by(move |context| {
            receiver.poll_recv(context).map(|copied| match copied {
                Some(message) => message.map(|(frame, _permit)| Ok(frame)),
                None => Some(Err(MIRROR_CUT_OFF.into())),
            })
        })
    }
}

/// Aborts the upload when dropped, so that the client can go on to read the response.
pub struct UploadAborter(Option<Shared<Source>>);

impl Drop for UploadAborter {
    fn drop(&mut self) {
        if let Some(source) = &self.0 {
            let mut source = source.lock();
            source.supersede_attempt();
            source.rest = None;
        }
    }
}

impl Source {
    /// Wakes the previous attempt, whose connection would otherwise wait forever.
    fn supersede_attempt(&mut self) {
        self.attempt += 1;
        self.position = 0;
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn check_length(&self, more: u64) -> Result<(), Refusal> {
        let exceeded = self.limit.filter(|(most, _)| self.length.saturating_add(more) > *most);
        let Some((most, setting)) = exceeded else { return Ok(()) };
        let cause = format!("the body is larger than its {setting} of {most} bytes");
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause))
    }

    fn poll_client(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(self.error.clone().map(Err)) };
        let next = ready!(Pin::new(rest).poll_frame(context)).map(|frame| {
            let frame = frame.map_err(|error| {
                Refusal::bad_request(format!("the client's body: {}", describe(&error.into())))
            })?;
            self.length += frame.data_ref().map_or(0, Bytes::len) as u64;
            self.check_length(0).map(|()| frame)
        });
        if !matches!(next, Some(Ok(_))) {
            self.rest = None;
            self.error = next.as_ref().and_then(|failed| failed.as_ref().err().cloned());
        }
        Poll::Ready(next)
    }

    fn has_ended(&self) -> bool {
        self.buffered.is_empty() && self.rest.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn note(&mut self, frame: &Frame<Bytes>) {
        match (self.replay_capacity.checked_sub(cost(frame)), &mut self.replay) {
            (Some(left), Some(replay)) => {
                self.replay_capacity = left;
                replay.push(copy(frame));
            }
            _ => self.replay = None,
        }
        self.mirrors.retain(|(sender, lag)| {
            let permit = u32::try_from(cost(frame))
                .ok()
                .and_then(|bytes| lag.clone().try_acquire_many_owned(bytes).ok());
            permit.is_some_and(|permit| sender.send(Some((copy(frame), permit))).is_ok())
        });
    }

    fn note_progress(&mut self, is_sent: bool) {
        let now = Instant::now();
        self.progress = if is_sent { Progress::Sent(Some(now)) } else { Progress::Writing(now) };
    }

    fn poll_attempt(&mut self, number: u32, context: &mut Context<'_>) -> Polled {
        if self.attempt != number {
            return Poll::Ready(Some(Err("the attempt is over".into())));
        }
        if let Some(replay) = &self.replay
            && let Some(frame) = replay.get(self.position).map(copy)
        {
            self.position += 1;
            self.note_progress(self.position == replay.len() && self.has_ended());
            return Poll::Ready(Some(Ok(frame)));
        }
        self.reader = Some(context.waker().clone());
        self.progress = Progress::AwaitingClient;
        let next = match self.buffered.pop_front() {
            Some(frame) => Some(Ok(frame)),
            None => ready!(self.poll_client(context)),
        };
        self.position += 1;
        match &next {
            Some(Ok(frame)) => self.note(frame),
            // A truncated body must not be replayed as if it were complete.
            Some(Err(_)) => (self.replay, self.mirrors) = (None, Vec::new()),
            None => {}
        }
        let is_sent = next.is_none() || self.has_ended();
        self.note_progress(is_sent);
        if is_sent {
            self.mirrors.drain(..).for_each(|(sender, _)| drop(sender.send(None)));
        }
        Poll::Ready(next).map_err(Error::from)
    }
}
