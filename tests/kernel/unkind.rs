//! The real kernel, with the shortcomings of others.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use kindlb::forward::flows::StaleFlows;
use kindlb::forward::host::HostKernel;
use kindlb::forward::routing::{Route, Verb};
use kindlb::forward::rules::text::Command;
use kindlb::forward::rules::{Change, Listing, Table};
use kindlb::forward::{Drift, Kernel, Mode, Segment, TooLarge};
use kindlb::task::{Shared, Wake};

pub struct Unkind {
    real: HostKernel,
    pub can_read: Shared<bool>,
    /// It refuses every rule that has this word, as a kernel without the module does.
    pub lacks: &'static str,
    /// It takes at most so many changes at once, as a small socket buffer does.
    pub largest: usize,
}

impl Unkind {
    pub async fn open() -> Self {
        let real = HostKernel::open(Wake::default()).await.unwrap();
        Self { real, can_read: Shared::new(true), lacks: "numgen", largest: usize::MAX }
    }

    fn accept(&self, changes: &[Change]) -> Result<()> {
        let size = |change: &Change| match change {
            Change::AddElements(_, elements) | Change::DeleteElements(_, elements) => {
                elements.len().div_ceil(4)
            }
            _ => 1,
        };
        ensure!(changes.iter().map(size).sum::<usize>() <= self.largest, TooLarge);
        ensure!(
            !changes
                .iter()
                .any(|change| Command(Table::Inet, change).to_string().contains(self.lacks)),
            "No such file or directory"
        );
        Ok(())
    }
}

impl Kernel for Unkind {
    async fn routes(&mut self) -> Result<BTreeSet<Route>> {
        ensure!(*self.can_read.lock(), "cannot read the routes");
        self.real.routes().await
    }

    async fn list(&mut self) -> Result<Listing> {
        ensure!(*self.can_read.lock(), "cannot read the table");
        self.real.list().await
    }

    async fn send(&mut self, changes: &[Change], mode: Mode) -> Result<()> {
        self.accept(changes)?;
        self.real.send(changes, mode).await
    }

    async fn change_routes(&mut self, verb: Verb, routes: &[&Route]) -> Result<()> {
        self.real.change_routes(verb, routes).await
    }

    async fn configure_links(&mut self, segments: &[Segment]) -> Result<()> {
        self.real.configure_links(segments).await
    }

    async fn check_diverting(&mut self) -> Result<()> {
        ensure!(self.lacks != "bridge", "Operation not supported");
        self.real.check_diverting().await
    }

    async fn announce(&mut self, interface: &str, addresses: &[IpAddr]) -> Result<()> {
        self.real.announce(interface, addresses).await
    }

    async fn forget(&mut self, flows: Vec<StaleFlows>) -> Result<()> {
        self.real.forget(flows).await
    }

    fn drift(&self) -> &Drift {
        self.real.drift()
    }
}
