//! The kernel of one of our containers, programmed through its own `nft`, `ip` and `conntrack`.

mod commands;
mod shell;

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, bail};

use self::commands::IpCommand;
pub use self::shell::Shell;
use super::flows::{StaleFlows, StaleIndex};
use super::routing::{Route, Verb};
use super::rules::{Change, Listing, Table, text};
use super::{Drift, Kernel, Mode, Segment, TooLarge};
use crate::engine::{Engine, Helper, Session};
use crate::model::{Failure, Family, Protocol};
use crate::task::{Job, Wake};

const ANNOUNCED_AT_ONCE: usize = 500;

pub struct ContainerKernel {
    pub helper: Helper,
    pub shell: Shell,
    drift: Drift,
    monitor: Job,
}

impl ContainerKernel {
    pub async fn attach(engine: &Engine, helper: Helper, wake: Wake) -> Result<Self> {
        let (shell, watching) = tokio::try_join!(
            Shell::open(engine, &helper),
            engine.run_script(&helper.id, include_str!("monitor.sh"))
        )?;
        let shell = shell.map_err(|cause| unsuitable_image(&cause))?;
        let drift = Drift::new(wake.clone());
        let monitor = Job::start(&wake, monitor(watching, drift.clone()));
        Ok(Self { helper, shell, drift, monitor })
    }

    /// Returns false once the container, or the engine's connection to it, has gone.
    pub fn is_attached(&self) -> bool {
        !self.shell.has_ended() && !self.monitor.is_finished()
    }

    /// Runs `ip` commands, all of them even if some fail.
    async fn ip(&mut self, commands: Vec<IpCommand>) -> Result<()> {
        for family in Family::BOTH {
            let lines = commands.iter().filter(|(of, _)| *of == family);
            let batch: String = lines.map(|(_, line)| format!("{line}\n")).collect();
            if batch.is_empty() {
                continue;
            }
            let output = self.shell.run(family.either("ip4", "ip6"), &batch).await?;
            if let Some(warning) = output.lines().find(|line| !commands::is_harmless(line)) {
                bail!("ip failed in the container {}: {warning}", self.helper.name);
            }
        }
        Ok(())
    }
}

/// Marks an error that is specific to the image, so the next image is worth trying.
#[derive(Debug, thiserror::Error)]
#[error("")]
pub struct UnsuitableImage;

pub fn unsuitable_image(cause: &str) -> anyhow::Error {
    anyhow::Error::new(UnsuitableImage).context(Failure::new(
        format!("cannot run the forwarder container: {cause}"),
        "pass --forwarder-image with a local image that has bash, coreutils, grep, sed, nft, ip and conntrack, as kind's node images do since kind 0.23", ))
}

async fn monitor(mut session: Session, drift: Drift) {
    while let Ok(line) = session.line().await {
        if line.starts_with("# new generation") {
            drift.in_rules();
        } else if line.starts_with("Deleted") {
            drift.in_routes();
        }
    }
}

impl Kernel for ContainerKernel {
    async fn list(&mut self) -> Result<Listing> {
        Ok(text::parse_listing(&self.shell.list("table").await?))
    }

    async fn send(&mut self, changes: &[Change], mode: Mode) -> Result<()> {
        let verb = if mode == Mode::Check { "check" } else { "nft" };
        match self.shell.run(verb, &text::script(Table::Inet, changes)).await {
            Err(error) if error.to_string().contains("Message too long") => {
                Err(error.context(TooLarge))
            }
            outcome => outcome.map(drop),
        }
    }

    async fn routes(&mut self) -> Result<BTreeSet<Route>> {
        let mut routes = commands::parse_routes(&self.shell.run("routes4", "").await?)?;
        if Family::V6.pick(&self.helper.addresses).is_some() {
            routes.extend(commands::parse_routes(&self.shell.run("routes6", "").await?)?);
        }
        Ok(routes)
    }

    async fn change_routes(&mut self, verb: Verb, routes: &[&Route]) -> Result<()> {
        self.ip(routes.iter().map(|route| commands::change(verb, route)).collect()).await
    }

    /// The container was created with every setting that any segment can need.
    async fn configure_links(&mut self, _: &[Segment]) -> Result<()> {
        self.shell.run("return", "").await.map(drop)
    }

    async fn announce(&mut self, interface: &str, addresses: &[IpAddr]) -> Result<()> {
        // The kernel walks a link's addresses to add or remove one.
        for batch in addresses.chunks(ANNOUNCED_AT_ONCE) {
            let add = |address: &IpAddr| commands::add_temporary(interface, *address);
            let remove = |address: &IpAddr| commands::remove_temporary(interface, *address);
            self.ip(batch.iter().map(add).collect()).await?;
            let announced = self.shell.run("announce", "").await;
            self.ip(batch.iter().flat_map(remove).collect()).await.and(announced)?;
        }
        Ok(())
    }

    /// Each `conntrack -D` scans a table that all network namespaces share. So list once, and run only the
    /// deletions that match something, each with the shell's full deadline.
    async fn forget(&mut self, flows: Vec<StaleFlows>) -> Result<()> {
        if flows.is_empty() {
            return Ok(());
        }
        let listing = self.shell.run("flows", &commands::destinations(&flows)).await?;
        let index = StaleIndex::new(&flows);
        let needed: BTreeSet<String> = commands::parse_flows(&listing)
            .filter_map(|(flow, _)| index.find(&flow))
            .map(|stale| commands::selector(&stale))
            .collect();
        for selector in needed {
            self.shell.run("forget", &selector).await?;
        }
        Ok(())
    }

    /// All flows in the container are ours, so one deletion covers every UDP front.
    async fn forget_after_damage(&mut self, mut flows: Vec<StaleFlows>) -> Result<()> {
        self.shell.run("forget-udp", "").await?;
        flows.retain(|stale| stale.front.port.protocol != Protocol::Udp);
        self.forget(flows).await
    }

    fn drift(&self) -> &Drift {
        &self.drift
    }
}
