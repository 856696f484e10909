//! The shell in one of our containers that runs its tools, one request at a time.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::commands;
use crate::engine::{Engine, Helper, Session};
use crate::forward::rules::text;
use crate::forward::{Name, OpenFlows};
use crate::model::text::shorten;
use crate::model::{ConntrackUsage, Family};
use crate::task::within;

/// The timeout of a request, plus one second per 50 kB of input.
const DEADLINE: Duration = Duration::from_secs(8);

/// `nft` lists a table of 10,000 Services in about 8 s, and its time grows faster than the table.
const LISTING_DEADLINE: Duration = Duration::from_secs(120);

const SLOW_DEADLINE: Duration = Duration::from_secs(30);

/// Clones share one shell, so the counters can be read without the task that programs the kernel.
#[derive(Clone)]
pub struct Shell {
    engine: Engine,
    container: Arc<Helper>,
    /// `None` after an interrupted request, which leaves the shell in an unknown state.
    session: Arc<Mutex<Option<Session>>>,
}

impl Shell {
    /// Returns the shell, or else why the image cannot run it.
    pub(super) async fn open(engine: &Engine, helper: &Helper) -> Result<Result<Self, String>> {
        let tools = concat!(include_str!("flows.sh"), include_str!("tools.sh"));
        let mut session = engine.run_script(&helper.id, tools).await?;
        let greeting = within(DEADLINE, session.line()).await?;
        if greeting != "ready" {
            return Ok(Err(greeting));
        }
        let (container, session) = (Arc::new(helper.clone()), Arc::new(Mutex::new(Some(session))));
        Ok(Ok(Self { engine: engine.clone(), container, session }))
    }

    /// Opens a second shell in the same container, whose requests wait for none of this one's.
    pub async fn open_another(&self) -> Result<Self> {
        Self::open(&self.engine, &self.container).await?.map_err(anyhow::Error::msg)
    }

    /// Tells whether the container's own connection to this port is refused within a second.
    pub async fn is_refused_by(&self, target: SocketAddr) -> Result<bool> {
        let printed = self.run("connect", &format!("{} {}\n", target.ip(), target.port())).await?;
        Ok(printed.contains("refused"))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.session.try_lock().is_ok_and(|session| session.is_none())
    }

    pub async fn counters(&self) -> Result<BTreeMap<Name, u64>> {
        Ok(text::parse_listing(&self.list("counters").await?).counters)
    }

    /// Runs a slow script in a separate session, so that it delays no change. Its last line must be `end`.
    async fn run_separately(&self, script: &'static str) -> Result<String> {
        within(SLOW_DEADLINE, async {
            let mut session = self.engine.run_script(&self.container.id, script).await?;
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

    /// Returns the boot ID of the container's kernel, and the inode of its network namespace.
    pub async fn network_namespace(&self) -> Result<(String, u64)> {
        let printed = self.run("namespace", "").await?;
        let (boot, inode) = printed.trim().split_once('\n').context("it names no namespace")?;
        Ok((boot.to_owned(), inode.parse()?))
    }

    pub async fn conntrack_usage(&self) -> Option<ConntrackUsage> {
        ConntrackUsage::parse(&self.run("occupancy", "").await.ok()?)
    }

    /// Returns what the tool printed, and fails if the tool did.
    pub(super) async fn run(&self, verb: &str, input: &str) -> Result<String> {
        let deadline = DEADLINE + Duration::from_secs(input.len() as u64 / 50_000);
        self.request(verb, input, deadline).await
    }

    /// Runs a tool whose time grows with the table. A hung engine or a frozen container is still noticed early.
    pub(super) async fn list(&self, verb: &str) -> Result<String> {
        let frozen = async {
            loop {
                sleep(DEADLINE / 2).await;
                if let Err(error) = within(DEADLINE / 2, self.run_separately("echo end")).await {
                    return error;
                }
            }
        };
        tokio::select! {
            listing = self.request(verb, "", LISTING_DEADLINE) => listing,
            error = frozen => Err(error.context(self.lost_during(verb))),
        }
    }

    fn lost_during(&self, verb: &str) -> String {
        format!("lost the container {} during the request `{verb}`", self.container.name)
    }

    async fn request(&self, verb: &str, input: &str, deadline: Duration) -> Result<String> {
        let mut guard = self.session.lock().await;
        let mut session = guard.take().context("its shell has ended")?;
        let exchange = within(deadline, async {
            session.input.write_all(format!("{verb} {}\n{input}", input.len()).as_bytes()).await?;
            session.input.flush().await?;
            read_until(&mut session, |line| line.starts_with("#end ")).await
        });
        let (output, end) = exchange.await.with_context(|| self.lost_during(verb))?;
        *guard = Some(session);
        if end != "#end 0" {
            let printed = shorten(output.trim(), 400);
            bail!("{verb} failed in the container {}: {printed}", self.container.name);
        }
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
