//! The shell in one of our containers that runs its tools, one request at a time.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

use super::commands;
use crate::engine::{Engine, Session};
use crate::forward::rules::text;
use crate::forward::{Name, OpenFlows};
use crate::model::text::shorten;
use crate::model::{ConntrackUsage, Family};
use crate::task::within;

/// The timeout of a request, plus one second per 50 kB of input.
pub const DEADLINE: Duration = Duration::from_secs(8);

const SLOW_DEADLINE: Duration = Duration::from_secs(30);

/// Clones share one shell, so the counters can be read without the task that programs the kernel.
#[derive(Clone)]
pub struct Shell {
    engine: Engine,
    container: Arc<str>,
    /// `None` after an interrupted request, which leaves the shell in an unknown state.
    session: Arc<Mutex<Option<Session>>>,
}

impl Shell {
    pub(super) fn new(engine: &Engine, container: &str, session: Session) -> Self {
        Self {
            engine: engine.clone(),
            container: container.into(),
            session: Arc::new(Mutex::new(Some(session))),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.session.try_lock().is_ok_and(|session| session.is_none())
    }

    pub async fn counters(&self) -> Result<BTreeMap<Name, u64>> {
        Ok(text::parse_listing(&self.run("counters", "").await?).counters)
    }

    /// Runs a slow script in a separate session, so that it delays no change. Its last line must be `end`.
    async fn run_separately(&self, script: &'static str) -> Result<String> {
        within(SLOW_DEADLINE, async {
            let mut session = self.engine.run_script(&self.container, script).await?;
            anyhow::Ok(read_until(&mut session, |line| line == "end").await?.0)
        })
        .await
    }

    pub async fn open_flows(&self) -> Result<OpenFlows> {
        let script = concat!(include_str!("flows.sh"), include_str!("open.sh"));
        Ok(commands::parse_flows(&self.run_separately(script).await?).collect())
    }

    /// Returns the addresses by which a container reaches the machine that its runtime runs on.
    pub async fn host_addresses(&self) -> Result<Vec<IpAddr>> {
        let listing = self.run_separately(include_str!("host.sh")).await?;
        let words = listing.lines().filter_map(|line| line.split_whitespace().next());
        let addresses: Vec<IpAddr> =
            words.filter_map(|word| Some(word.parse::<IpAddr>().ok()?.to_canonical())).collect();
        Ok(Family::BOTH.iter().filter_map(|family| family.pick(&addresses)).collect())
    }

    pub async fn conntrack_usage(&self) -> Option<ConntrackUsage> {
        ConntrackUsage::parse(&self.run("occupancy", "").await.ok()?)
    }

    /// Returns what the tool printed, and fails if the tool did.
    pub(super) async fn run(&self, verb: &str, input: &str) -> Result<String> {
        let mut guard = self.session.lock().await;
        let mut session = guard.take().context("its shell has ended")?;
        let exchange = within(DEADLINE + Duration::from_secs(input.len() as u64 / 50_000), async {
            session.input.write_all(format!("{verb} {}\n{input}", input.len()).as_bytes()).await?;
            session.input.flush().await?;
            read_until(&mut session, |line| line.starts_with("#end ")).await
        });
        let lost = || format!("lost the container {} during the request `{verb}`", self.container);
        let (output, end) = exchange.await.with_context(lost)?;
        *guard = Some(session);
        let printed = || shorten(output.trim(), 400);
        ensure!(
            end == "#end 0",
            "{verb} failed in the container {}: {}",
            self.container,
            printed()
        );
        Ok(output)
    }
}

/// Returns the output before the line that ends it, and that line.
async fn read_until(session: &mut Session, is_end: fn(&str) -> bool) -> Result<(String, String)> {
    let mut output = String::new();
    loop {
        let line = session.line().await?;
        if is_end(&line) {
            return Ok((output, line));
        }
        output.extend([&line, "\n"]);
    }
}
