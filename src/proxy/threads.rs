//! The proxy's threads: one for each core, and each with a runtime of its own.
//!
//! A client's connection stays on one thread, and under load so do the connections to pods that it uses.
//! Threads that steal work would wake each other for most requests.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::available_parallelism;

use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::batching::TASKS_BETWEEN_POLLS;
use crate::stream::Workers;

/// Each runtime takes four descriptors, out of those that the proxy leaves to the rest of kindlb.
const MOST_THREADS: usize = 32;

/// The threads do not run until they are asked for their handles.
pub fn workers() -> Vec<Workers> {
    let count = available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    (0..count).map(|_| Workers::single("proxy", TASKS_BETWEEN_POLLS)).collect()
}

/// Gives out the threads in turn.
pub struct Threads {
    handles: Vec<Handle>,
    turns: AtomicUsize,
}

impl Threads {
    pub fn start(workers: &mut [Workers]) -> io::Result<Self> {
        let handles = workers.iter_mut().map(|own| own.handle().cloned());
        Ok(Self { handles: handles.collect::<io::Result<_>>()?, turns: AtomicUsize::new(0) })
    }

    pub fn next(&self) -> &Handle {
        &self.handles[self.turns.fetch_add(1, Ordering::Relaxed) % self.handles.len()]
    }
}

/// Has `thread` wait for the events of `stream` from now on.
pub fn move_to(thread: &Handle, stream: TcpStream) -> io::Result<TcpStream> {
    if thread.id() == Handle::current().id() {
        return Ok(stream);
    }
    let _there = thread.enter();
    TcpStream::from_std(stream.into_std()?)
}
