//! A kernel in memory. It records the table and the routes, and refuses what nftables would refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use crate::forward::flows::StaleFlows;
use crate::forward::routing::{Route, Verb};
use crate::forward::rules::{Change, Element, Listing, Rule, Step};
use crate::forward::{Drift, Kernel, Mode, Name, Segment};
use crate::model::{Front, Frontends, Port};
use crate::task::Wake;

/// This is longer than a write to the fake API server, so a status that did not wait would come first.
const LATENCY: Duration = Duration::from_millis(30);

/// The test's side of the kernel. It outlives the daemons.
#[derive(Clone, Default)]
pub struct FakeKernel(watch::Sender<State>);

/// A daemon's side of the kernel.
pub struct RecordingKernel {
    state: watch::Sender<State>,
    drift: Drift,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Commits {
    #[default]
    Succeed,
    Fail,
    Hang,
}

#[derive(Default)]
struct State {
    table: Table,
    routes: BTreeSet<Route>,
    commits: Commits,
    /// The frontends after each transaction.
    history: Vec<Frontends>,
    monitors: Vec<Drift>,
}

#[derive(Clone, Default, PartialEq)]
struct Table {
    chains: BTreeMap<Name, Vec<Rule>>,
    sets: BTreeMap<Name, BTreeSet<Element>>,
    counters: BTreeSet<Name>,
}

impl FakeKernel {
    pub fn connect(&self, wake: Wake) -> RecordingKernel {
        let drift = Drift::new(wake);
        self.0.send_modify(|state| state.monitors.push(drift.clone()));
        RecordingKernel { state: self.0.clone(), drift }
    }

    pub fn set(&self, commits: Commits) {
        self.0.send_modify(|state| state.commits = commits);
    }

    /// Works as `nft flush ruleset`.
    pub fn flush(&self) {
        self.0.send_modify(|state| state.table = Table::default());
        self.0.borrow().monitors.iter().for_each(Drift::in_rules);
    }

    /// Returns the frontends that a packet can reach: each has a route, a map element and a chain.
    pub fn frontends(&self) -> Frontends {
        let state = self.0.borrow();
        let is_local = |wanted: IpAddr| {
            let mut routes = state.routes.iter();
            routes.any(|route| matches!(route, Route::Local { address, .. } if *address == wanted))
        };
        let mut frontends = state.table.frontends();
        frontends.retain(|front, _| is_local(front.address));
        frontends
    }

    /// Returns where new connections to a TCP port go.
    pub fn backends(&self, address: IpAddr, port: u16) -> Vec<SocketAddr> {
        let front = Front { address, port: Port::tcp(port) };
        let Some(frontend) = self.frontends().get(&front).cloned() else { return Vec::new() };
        frontend.target.open_backends().iter().map(|backend| backend.shown_as(&front)).collect()
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.frontends().keys().any(|front| front.address == address)
    }

    pub fn routes(&self) -> BTreeSet<Route> {
        self.0.borrow().routes.clone()
    }

    pub fn history(&self) -> Vec<Frontends> {
        self.0.borrow().history.clone()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().table == Table::default() && self.routes().is_empty()
    }
}

impl Table {
    fn listing(&self) -> Listing {
        let comment = |rule: &Rule| rule.record.as_ref().map(|it| it.as_str().to_owned());
        let comments = |rules: &[Rule]| rules.iter().map(comment).collect();
        Listing {
            chains: self.chains.iter().map(|(name, it)| (name.clone(), comments(it))).collect(),
            sets: self.sets.keys().cloned().collect(),
            counters: self.counters.iter().map(|name| (name.clone(), 0)).collect(),
        }
    }

    fn dispatched(&self) -> impl Iterator<Item = (&Front, &Name)> {
        self.sets.values().flatten().filter_map(|element| match element {
            Element::Frontend(front, chain) => Some((front, chain)),
            Element::Address(_) | Element::Expiring(..) | Element::Range(_) => None,
        })
    }

    fn frontends(&self) -> Frontends {
        let dispatched: BTreeMap<_, _> = self.dispatched().collect();
        let mut frontends = self.listing().frontends();
        frontends.retain(|front, _| dispatched.contains_key(front));
        frontends
    }

    fn after(mut self, changes: &[Change]) -> Result<Self> {
        for change in changes {
            self.apply(change.clone()).with_context(|| format!("no such object: {change:?}"))?;
        }
        let dispatched: BTreeMap<_, _> = self.dispatched().collect();
        ensure!(dispatched.len() == self.dispatched().count(), "a front is in the map twice");
        ensure!(dispatched.values().all(|it| self.chains.contains_key(it)), "a chain is missing");
        for step in self.chains.values().flatten().flat_map(|rule| rule.steps.iter()) {
            ensure!(self.has_object_of(step), "a rule has lost its object: {step:?}");
        }
        Ok(self)
    }

    fn has_object_of(&self, step: &Step) -> bool {
        match step {
            Step::Jump(chain) | Step::Goto(chain) => self.chains.contains_key(chain),
            Step::Count(counter) => self.counters.contains(counter),
            Step::FromSet(_, set)
            | Step::NotFromSet(_, set)
            | Step::ToSet(_, set)
            | Step::OriginallyToSet(_, set)
            | Step::Remember(_, set)
            | Step::Dispatch(_, set) => self.sets.contains_key(set),
            _ => true,
        }
    }

    /// Returns `None` if the change is to something that does not exist.
    fn apply(&mut self, change: Change) -> Option<()> {
        match change {
            Change::AddTable => {}
            Change::FlushTable => self.chains.values_mut().for_each(Vec::clear),
            Change::DeleteTable => *self = Self::default(),
            Change::AddChain(name, _) => _ = self.chains.entry(name).or_default(),
            Change::FlushChain(name) => self.chains.get_mut(&name)?.clear(),
            Change::DeleteChain(name) => _ = self.chains.remove(&name)?,
            Change::AddRule(name, rule) => self.chains.get_mut(&name)?.push(rule),
            Change::AddSet(name, ..) => _ = self.sets.entry(name).or_default(),
            Change::FlushSet(name, _) => self.sets.get_mut(&name)?.clear(),
            Change::DeleteSet(name) => _ = self.sets.remove(&name)?,
            Change::AddElements(name, elements) => self.sets.get_mut(&name)?.extend(elements),
            Change::DeleteElements(name, elements) => {
                for element in elements {
                    self.sets.get_mut(&name)?.take(&element)?;
                }
            }
            Change::AddCounter(name) => _ = self.counters.insert(name),
            Change::DeleteCounter(name) => _ = self.counters.take(&name)?,
        }
        Some(())
    }
}

impl Kernel for RecordingKernel {
    async fn list(&mut self) -> Result<Listing> {
        Ok(self.state.borrow().table.listing())
    }

    async fn send(&mut self, changes: &[Change], mode: Mode) -> Result<()> {
        if mode == Mode::Check {
            return Ok(());
        }
        tokio::time::sleep(LATENCY).await;
        self.state.subscribe().wait_for(|state| state.commits != Commits::Hang).await.map(drop)?;
        ensure!(self.state.borrow().commits == Commits::Succeed, "the kernel has no memory");
        // The forwarder would recover with a reload, and so hide the mistake.
        let table = self.state.borrow().table.clone().after(changes).inspect_err(|error| {
            tracing::error!("the kernel refuses an invalid transaction: {error:#}");
        })?;
        self.state.send_modify(|state| {
            state.history.push(table.frontends());
            state.table = table;
        });
        Ok(())
    }

    async fn routes(&mut self) -> Result<BTreeSet<Route>> {
        Ok(self.state.borrow().routes.clone())
    }

    async fn change_routes(&mut self, verb: Verb, routes: &[&Route]) -> Result<()> {
        self.state.send_modify(|state| match verb {
            Verb::Add => state.routes.extend(routes.iter().copied().cloned()),
            Verb::Remove => state.routes.retain(|route| !routes.contains(&route)),
        });
        Ok(())
    }

    async fn configure_links(&mut self, _: &[Segment]) -> Result<()> {
        Ok(())
    }

    async fn check_diverting(&mut self) -> Result<()> {
        Ok(())
    }

    async fn announce(&mut self, _: &str, _: &[IpAddr]) -> Result<()> {
        Ok(())
    }

    async fn forget(&mut self, _: Vec<StaleFlows>) -> Result<()> {
        Ok(())
    }

    fn drift(&self) -> &Drift {
        &self.drift
    }
}
