//! The kernel of one of our containers, programmed through its own `nft`, `ip` and `conntrack`.

mod commands;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub use self::source::HelperSource;
use super::flows::StaleFlows;
use super::routing::Route;
use super::rules::{Change, Listing, text};
use super::{Drift, Kernel, Name, Occupancy, Segment};
use crate::engine::{Engine, Helper, Session};
use crate::error::failure;
use crate::net::{Family, Protocol};
use crate::task::{Task, Wake, spawn, within};
use crate::text::shorten;

/// A container on one network has only this one.
pub const INTERFACE: &str = "eth0";
/// The daemon's loop waits this long for an engine that hangs, and a second more for each 50 kB sent.
const DEADLINE: Duration = Duration::from_secs(8);
const ANNOUNCED_AT_ONCE: usize = 500;

pub struct ContainerKernel {
    pub helper: Helper,
    /// `None` once a request has failed halfway, which leaves the shell in an unknown state.
    shell: Option<Session>,
    drift: Drift,
    monitor: Task,
}

impl ContainerKernel {
    pub async fn attach(engine: &Engine, helper: Helper, wake: Wake) -> Result<Self> {
        let scripts = (include_str!("tools.sh"), include_str!("monitor.sh"));
        let (mut shell, watching) = tokio::try_join!(
            engine.run_script(&helper.id, scripts.0),
            engine.run_script(&helper.id, scripts.1)
        )?;
        let greeting = within(DEADLINE, shell.output.line()).await?;
        if greeting != "ready" {
            return Err(unfit_image(&greeting));
        }
        let drift = Drift::new(wake);
        Ok(Self {
            helper,
            shell: Some(shell),
            monitor: spawn(monitor(watching, drift.clone())),
            drift,
        })
    }

    /// False once the container, or the engine's connection to it, has gone.
    pub fn is_attached(&self) -> bool {
        self.shell.is_some() && !self.monitor.is_finished()
    }

    pub async fn conntrack(&mut self) -> Option<Occupancy> {
        Occupancy::parse(&self.run("occupancy", "").await.ok()?)
    }

    /// Returns whether the tool succeeded, and what it printed.
    async fn request(&mut self, verb: &str, input: &str) -> Result<(bool, String)> {
        let mut shell = self.shell.take().context("its shell has ended")?;
        let exchange = within(DEADLINE + Duration::from_secs(input.len() as u64 / 50_000), async {
            shell.input.send(&format!("{verb} {}\n{input}", input.len())).await?;
            let mut output = String::new();
            loop {
                let line = shell.output.line().await?;
                match line.strip_prefix("#end ") {
                    Some(status) => return anyhow::Ok((status == "0", output)),
                    None => output.extend([&line, "\n"]),
                }
            }
        });
        let answer =
            exchange.await.with_context(|| format!("lost the container {}", self.helper.name))?;
        self.shell = Some(shell);
        Ok(answer)
    }

    async fn run(&mut self, verb: &str, input: &str) -> Result<String> {
        let (succeeded, output) = self.request(verb, input).await?;
        ensure!(
            succeeded,
            "{verb} failed in the container {}: {}",
            self.helper.name,
            shorten(output.trim(), 400)
        );
        Ok(output)
    }

    async fn announce_together(&mut self, interface: &str, addresses: &[IpAddr]) -> Result<()> {
        self.ip(addresses
            .iter()
            .map(|address| (Family::of(*address), commands::borrow(interface, *address))))
            .await?;
        let announced = self.run("announce", "").await;
        let returns = |address: &IpAddr| {
            let family = Family::of(*address);
            commands::give_back(interface, *address).into_iter().map(move |line| (family, line))
        };
        self.ip(addresses.iter().flat_map(returns)).await.and(announced.map(drop))
    }

    /// Runs `ip` commands, all of them even if some fail.
    async fn ip(&mut self, commands: impl Iterator<Item = (Family, String)> + Clone) -> Result<()> {
        for family in Family::BOTH {
            let batch: String = commands
                .clone()
                .filter(|(of, _)| *of == family)
                .map(|(_, line)| line + "\n")
                .collect();
            if batch.is_empty() {
                continue;
            }
            let (_, output) = self.request(family.either("ip4", "ip6"), &batch).await?;
            if let Some(complaint) = output.lines().find(|line| !commands::is_harmless(line)) {
                bail!("ip failed in the container {}: {complaint}", self.helper.name);
            }
        }
        Ok(())
    }
}

fn unfit_image(cause: &str) -> anyhow::Error {
    failure(
        format!("cannot run the forwarder container: {cause}"),
        "pass --forwarder-image with a local image that has bash, coreutils, grep, sed, nft, ip and conntrack, as kind's node images do since kind 0.23",
    )
}

async fn monitor(mut session: Session, drift: Drift) {
    while let Ok(line) = session.output.line().await {
        if line.starts_with("# new generation") {
            drift.in_rules();
        } else if line.starts_with("Deleted") {
            drift.in_routes();
        }
    }
    drift.wake.soon();
}

impl Kernel for ContainerKernel {
    async fn list(&mut self) -> Result<Listing> {
        Ok(text::parse_listing(&self.run("table", "").await?))
    }

    async fn counters(&mut self) -> Result<BTreeMap<Name, u64>> {
        Ok(text::parse_listing(&self.run("counters", "").await?).counters)
    }

    async fn commit(&mut self, changes: Vec<Change>) -> Result<()> {
        self.run("nft", &text::script(&changes)).await.map(drop)
    }

    async fn routes(&mut self) -> Result<BTreeSet<Route>> {
        let mut routes = commands::parse_routes(&self.run("routes4", "").await?)?;
        if Family::V6.pick(&self.helper.addresses).is_some() {
            routes.extend(commands::parse_routes(&self.run("routes6", "").await?)?);
        }
        Ok(routes)
    }

    async fn add_routes(&mut self, routes: &[&Route]) -> Result<()> {
        self.ip(routes.iter().map(|route| (route.family(), commands::add(route)))).await
    }

    async fn remove_routes(&mut self, routes: &[&Route]) -> Result<()> {
        self.ip(routes.iter().map(|route| (route.family(), commands::remove(route)))).await
    }

    /// The container was created with every setting that any segment can need.
    async fn configure_links(&mut self, _: &[Segment]) -> Result<()> {
        self.run("return", "").await.map(drop)
    }

    async fn announce(&mut self, interface: &str, addresses: &[IpAddr]) -> Result<()> {
        // The kernel walks a link's addresses to add or remove one.
        for some in addresses.chunks(ANNOUNCED_AT_ONCE) {
            self.announce_together(interface, some).await?;
        }
        Ok(())
    }

    async fn forget(&mut self, flows: Vec<StaleFlows>) -> Result<()> {
        self.run("forget", &flows.iter().map(commands::selector).collect::<String>())
            .await
            .map(drop)
    }

    /// Each deletion walks the whole table, and here there are no flows but ours.
    async fn forget_after_damage(&mut self, mut flows: Vec<StaleFlows>) -> Result<()> {
        self.run("forget-udp", "").await?;
        flows.retain(|stale| stale.front.port.protocol != Protocol::Udp);
        self.forget(flows).await
    }

    fn drift(&self) -> &Drift {
        &self.drift
    }
}
