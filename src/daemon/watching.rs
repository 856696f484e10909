//! Streams `top` and `tap` to a client of the control socket, as one JSON value on each line.
//!
//! The socket's permissions therefore decide who may watch. For `top`, once a second the daemon takes the
//! tallies of the proxy's threads, reads the kernel's counters without listing conntrack, and sends one
//! frame.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, WriteHalf};
use tokio::time::{Instant, sleep};

use super::reporter::Reporter;
use super::top::{Reports, Top};
use crate::control::WATCHING;
use crate::control::transport::Accepted;
use crate::model::{TapQuery, TopQuery};
use crate::task::ticks;

const SAMPLE_PERIOD: Duration = Duration::from_secs(1);
/// Lets a tap's requests gather, so that the proxy need not wake another thread for each.
const TAP_PAUSE: Duration = Duration::from_millis(20);

pub enum Query {
    Top(TopQuery),
    Tap(TapQuery),
}

/// Returns when the client goes. Writes have no deadline, because a pager may hold them up for hours.
pub async fn serve(stream: Accepted, query: Query, reporter: &Reporter) -> Result<()> {
    let (mut input, mut output) = tokio::io::split(stream);
    let streaming = async {
        match query {
            Query::Top(query) => top(&mut output, query, reporter).await,
            Query::Tap(query) => tap(&mut output, query, reporter).await,
        }
    };
    tokio::select! {
        outcome = streaming => outcome,
        // The client sends nothing more, so this is its end.
        _ = input.read_u8() => Ok(()),
    }
}

async fn top(output: &mut WriteHalf<Accepted>, query: TopQuery, reporter: &Reporter) -> Result<()> {
    let mut reports = Reports::new(query.watched.clone());
    let (meter, mut top, mut last_sample) = (reporter.watchers.meter(), Top::new(query), None);
    send(output, &[WATCHING]).await?;
    let mut ticks = ticks(SAMPLE_PERIOD);
    loop {
        let report = reports.next(reporter).await?;
        let (tallies, now) = (meter.take(), Instant::now());
        let elapsed = last_sample.replace(now).map(|last| now - last);
        if elapsed.is_none() {
            ticks.reset();
        }
        send(output, &[top.sample(report, &tallies, elapsed)]).await?;
        ticks.tick().await;
    }
}

async fn tap(output: &mut WriteHalf<Accepted>, query: TapQuery, reporter: &Reporter) -> Result<()> {
    let tap = reporter.watchers.tap(query);
    send(output, &[WATCHING]).await?;
    loop {
        send(output, &tap.take().await).await?;
        sleep(TAP_PAUSE).await;
    }
}

async fn send(output: &mut WriteHalf<Accepted>, values: &[impl Serialize]) -> Result<()> {
    let mut lines = Vec::new();
    for value in values {
        serde_json::to_writer(&mut lines, value)?;
        lines.push(b'\n');
    }
    Ok(output.write_all(&lines).await?)
}
