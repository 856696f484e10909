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

pub struct Threads {
    all: Vec<(Workers, Handle)>,
    turns: AtomicUsize,
}

impl Threads {
    pub fn start() -> io::Result<Self> {
        let start = |_| {
            let mut workers = Workers::single("proxy", TASKS_BETWEEN_POLLS);
            let handle = workers.handle()?.clone();
            Ok((workers, handle))
        };
        let count = available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let all = (0..count).map(start).collect::<io::Result<_>>()?;
        Ok(Self { all, turns: AtomicUsize::new(0) })
    }

    /// Returns the next thread in turn.
    pub fn next(&self) -> &Handle {
        &self.all[self.turns.fetch_add(1, Ordering::Relaxed) % self.all.len()].1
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
