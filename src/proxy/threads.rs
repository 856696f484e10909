//! The proxy's threads: one for each core, and each with a runtime of its own.
//!
//! A client's connection stays on one thread, and so do the connections to pods that its requests use.
//! Threads that steal work would wake each other for most requests.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::available_parallelism;

use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::batching::TASKS_BETWEEN_POLLS;
use crate::stream::Workers;
use crate::task::Shared;

pub struct Threads {
    all: Vec<Shared<Workers>>,
    /// How many connections have been given out.
    turns: AtomicUsize,
}

impl Threads {
    pub fn new() -> Self {
        let thread = |_| Shared::new(Workers::single("proxy", TASKS_BETWEEN_POLLS));
        let cores = available_parallelism().map_or(1, usize::from);
        Self { all: (0..cores).map(thread).collect(), turns: AtomicUsize::new(0) }
    }

    /// Returns the next thread in turn.
    pub fn next(&self) -> io::Result<Handle> {
        let turn = self.turns.fetch_add(1, Ordering::Relaxed);
        self.all[turn % self.all.len()].lock().handle().cloned()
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
