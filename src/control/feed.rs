//! The client's side of `top` and `tap`.

use std::marker::PhantomData;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{WATCHING, transport};
use crate::error::failure;

/// The values that a daemon streams until the feed is dropped.
pub struct Feed<T> {
    stream: BufReader<transport::Connected>,
    /// The start of a line, which a cancelled read leaves here.
    line: Vec<u8>,
    daemon: String,
    values: PhantomData<T>,
}

impl<T: DeserializeOwned> Feed<T> {
    /// Returns `None` if the daemon hangs up, as it does on a request that it does not know.
    pub(super) async fn open(
        mut stream: transport::Connected,
        request: &str,
        daemon: String,
    ) -> Result<Option<Self>> {
        stream.write_all(format!("{request}\n").as_bytes()).await?;
        let (stream, line) = (BufReader::new(stream), Vec::new());
        let mut feed = Self { stream, line, daemon, values: PhantomData };
        let greeting = feed.read::<String>().await?;
        Ok(greeting.filter(|word| word == WATCHING).map(|_| feed))
    }

    /// Fails once the daemon has gone. It is safe to cancel.
    pub async fn next(&mut self) -> Result<T> {
        self.read().await?.ok_or_else(|| {
            let help = "`kindlb logs` says why; run this command again once kindlb runs";
            failure(format!("{} has stopped", self.daemon), help)
        })
    }

    /// Tells whether [`next`](Self::next) would return at once.
    pub fn has_next(&self) -> bool {
        self.stream.buffer().contains(&b'\n')
    }

    async fn read<V: DeserializeOwned>(&mut self) -> Result<Option<V>> {
        // A daemon that is killed resets the connection, or leaves half a line.
        self.stream.read_until(b'\n', &mut self.line).await.ok();
        let line = std::mem::take(&mut self.line);
        let value = line.ends_with(b"\n").then(|| serde_json::from_slice(&line)).transpose();
        value.with_context(|| format!("cannot read what {} sends", self.daemon))
    }
}
