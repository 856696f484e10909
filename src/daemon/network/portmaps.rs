//! The containers that publish a network's slots and pass them on to the forwarder.
//!
//! A slot is a port that the engine publishes on this machine's loopback address. A pool is one
//! container with its slots.
//!
//! The forwarder container publishes no port itself. Whether portmaps are needed is only known once it runs
//! and has been probed, and Docker cannot add any later.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::context::{Container, NetworkContext};
use super::pool_watch::{PoolTest, PoolWatch, send_test};
use super::retry::Retry;
use crate::engine::{Helper, HelperRole};
use crate::error::describe;
use crate::forward::CONTAINER_INTERFACE;
use crate::forward::{Name, Role, Segment, Site};
use crate::model::{
    EngineInfo, Failure, Family, Front, Frontend, Owner, Port, Portmap, Protocol, Sources,
};
use crate::os;
use crate::plan::access::SlotStatus;
use crate::plan::access::slots::{
    Gate, STANDING_KIND, Slot, SlotKind, SlotState, Slots, TEST_PORT, kind_for, udp_ports,
};
use crate::plan::address::probe_address;
use crate::task::{Job, Task, spawn};

type ContainerId = String;

/// A spare pool stays this long, in case its Service is only being replaced.
const SPARE_POOL_GRACE: Duration = Duration::from_secs(5);
/// A new slot is tested this often until it works, and one that is needed and dead less often.
const TEST_INTERVAL: Duration = Duration::from_millis(100);
const RETEST_INTERVAL: Duration = Duration::from_secs(2);
/// No frontend on the address for probes has this port, so the forwarder refuses it and counts nothing.
const CLOSED_PORT: u16 = 1;

#[derive(Default)]
pub struct Portmaps {
    pub pools: BTreeMap<ContainerId, Container>,
    pub slots: Slots,
    watches: BTreeMap<ContainerId, PoolWatch>,
    /// The engine has been asked for the pools of an earlier process.
    has_adopted: bool,
    last_test: Option<Instant>,
    /// A pool takes seconds to start, which must hold up no other balancer.
    starting: BTreeMap<SlotKind, Job<Result<Container>>>,
    failed_starts: BTreeMap<SlotKind, Retry>,
    /// The kinds of slot that are needed and do not exist yet.
    missing_slots: BTreeMap<SlotKind, usize>,
    /// Since when each spare pool has been one.
    spare_since: BTreeMap<String, Instant>,
    removals: Vec<Task>,
}

impl Portmaps {
    /// The forwarder must trust these addresses, because the pools check source ranges themselves.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.pools.values().flat_map(|pool| pool.kernel().helper.addresses.clone()).collect()
    }

    /// Returns how soon to call [`apply`](Self::apply) again even if nothing happens.
    pub fn next_wakeup(&self) -> Option<Duration> {
        if self.slots.0.iter().any(Slot::is_unverified) {
            return Some(TEST_INTERVAL);
        }
        let is_waiting = self.missing_slots.keys().any(|kind| !self.starting.contains_key(kind));
        (is_waiting || !self.spare_since.is_empty()).then_some(RETEST_INTERVAL)
    }

    /// Says why a front has no slot.
    pub fn missing(&self, front: &Front, engine: &EngineInfo, network: &str) -> SlotStatus {
        let kind @ (protocol, family) = kind_for(front);
        match self.failed_starts.get(&kind).and_then(Retry::error) {
            Some(cause) => SlotStatus::Failed(Failure::new(
                format!("cannot publish {family} {protocol} ports: {cause}"),
                "kindlb keeps trying",
            )),
            None => self.slots.missing(kind, engine, network),
        }
    }

    /// Returns the slots that have stopped working, each with what was observed.
    pub fn broken_slots(&self) -> BTreeMap<SocketAddr, String> {
        let broken = |slot: &Slot| {
            let outside = slot.portmap.outside;
            Some((outside, self.watches.get(&slot.pool)?.why_broken(outside)?))
        };
        self.slots.0.iter().filter_map(broken).collect()
    }

    /// Takes over the containers of an earlier process, and lets go of those that have gone.
    pub async fn adopt(&mut self, context: &NetworkContext) -> Result<()> {
        if self.has_adopted && self.pools.values().all(|pool| pool.kernel().is_attached()) {
            return Ok(());
        }
        self.finish_starts().await;
        let survivors =
            context.engine().survivors(&context.network.name, HelperRole::Portmap).await?;
        self.pools.retain(|id, _| survivors.iter().any(|helper| helper.id == *id));
        self.slots.0.retain(|slot| self.pools.contains_key(&slot.pool));
        for helper in survivors {
            if self.pools.get(&helper.id).is_none_or(|pool| !pool.kernel().is_attached()) {
                self.add(context.attach(helper).await?, context).await?;
            }
        }
        self.has_adopted = true;
        Ok(())
    }

    async fn add(&mut self, mut pool: Container, context: &NetworkContext) -> Result<()> {
        let serving = pool.read_back().await?;
        let mut helper = pool.kernel().helper.clone();
        let can_test = can_test(context);
        self.slots.0.retain(|slot| slot.pool != helper.id);
        helper.portmaps.sort_by_key(|portmap| portmap.inside);
        let port = test_port(&helper).filter(|_| can_test);
        let test = PoolTest {
            shell: pool.kernel().shell.clone(),
            container: helper.name.clone(),
            port: port.map(|(portmap, front)| (portmap, Name::of_frontend(&slot_owner(), &front))),
            forwarder: probe_address(&context.network).map(|address| (address, CLOSED_PORT).into()),
        };
        self.watches.insert(helper.id.clone(), PoolWatch::start(test, context.wake.clone()));
        helper.portmaps.retain(|portmap| portmap.inside.number != TEST_PORT);
        for portmap in helper.portmaps {
            let served = serving.iter().find(|(front, _)| front.port == portmap.inside);
            let target = served.and_then(|(front, frontend)| {
                let to = frontend.backends().first()?.shown_as(front);
                Some(Front { address: to.ip(), port: Port { number: to.port(), ..portmap.inside } })
            });
            let state = if can_test && target.is_none() {
                SlotState::Unverified { since: Instant::now() }
            } else {
                SlotState::Live
            };
            self.slots.0.push(Slot { pool: helper.id.clone(), portmap, state, target });
        }
        self.pools.insert(helper.id, pool);
        Ok(())
    }

    /// Points a slot at each front, and adds pools as needed. `backends` has the private frontends of
    /// each backend of the proxy.
    pub async fn apply(
        &mut self,
        wanted: &BTreeMap<Front, Gate>,
        backends: Vec<Vec<Front>>,
        context: &NetworkContext,
    ) -> Result<()> {
        self.collect_started(context).await?;
        self.verify_slots().await?;
        self.missing_slots = self.slots.assign(wanted, &backends);
        self.remove_spare_pools(context);
        if !self.slots.has_any(STANDING_KIND) {
            self.missing_slots.entry(STANDING_KIND).or_default();
        }
        self.start_pools(context);
        self.watches.retain(|id, _| self.pools.contains_key(id));
        let mut outcome = Ok(());
        for (id, pool) in &mut self.pools {
            let own = pool.kernel().helper.addresses.clone();
            let slots = self.slots.0.iter().filter(|slot| slot.pool == *id);
            let in_use = slots.clone().filter(|slot| slot.target.is_some());
            let tcp =
                in_use.map(|slot| slot.portmap).filter(|own| own.inside.protocol == Protocol::Tcp);
            if let Some(watch) = self.watches.get(id).filter(|_| can_test(context)) {
                *watch.slots.lock() = tcp.map(|portmap| portmap.outside).collect();
            }
            let test = test_port(&pool.kernel().helper);
            let test = test.map(|(_, front)| (front, Frontend::plain(&slot_owner(), [])));
            let frontends =
                slots.filter_map(|slot| frontend(slot, &own, wanted)).chain(test).collect();
            let site =
                Site::new(Role::Portmap, CONTAINER_INTERFACE, context.network.subnets.clone(), own);
            outcome = outcome.and(pool.apply(vec![Segment { site, frontends }]).await);
        }
        self.send_tests();
        outcome.context("cannot publish ports")
    }

    /// A pool has one protocol and one family, so that a kind which this runtime cannot publish fails alone.
    fn start_pools(&mut self, context: &NetworkContext) {
        for (&kind, &missing) in &self.missing_slots {
            let is_due = self.failed_starts.get(&kind).is_none_or(Retry::may_try);
            let is_hopeless = self.slots.is_hopeless(kind, &context.engine().info);
            if !is_due || is_hopeless || self.starting.contains_key(&kind) {
                continue;
            }
            // The ports are not tried here first, because WSL2 keeps a port from Windows for a while after.
            let mut ports = udp_ports(os::ephemeral_ports());
            fastrand::shuffle(&mut ports);
            let (starter, pool) = (context.clone(), self.slots.new_pool(kind, missing, ports));
            let start = async move { starter.start(HelperRole::Portmap, &pool).await };
            self.starting.insert(kind, Job::start(&context.wake, start));
        }
    }

    async fn collect_started(&mut self, context: &NetworkContext) -> Result<()> {
        while let Some((kind, outcome)) =
            self.starting.iter_mut().find_map(|(kind, job)| Some((*kind, job.take()?)))
        {
            self.starting.remove(&kind);
            match outcome {
                Ok(pool) => {
                    self.failed_starts.remove(&kind);
                    // The forwarder has yet to hear of the new container.
                    context.wake.now();
                    // A pool that cannot be read now is found again by the next adoption.
                    self.add(pool, context).await.inspect_err(|_| self.has_adopted = false)?;
                }
                Err(error) => self.failed_starts.entry(kind).or_default().fail(describe(&error)),
            }
        }
        Ok(())
    }

    /// Each slot costs the engine a process, so what a large Service needed does not stay.
    fn remove_spare_pools(&mut self, context: &NetworkContext) {
        let spare = self.slots.spare_pools(&self.missing_slots);
        self.spare_since.retain(|id, _| spare.contains(id));
        self.removals.retain(|removal| !removal.is_finished());
        for id in spare {
            let since = self.spare_since.entry(id.clone()).or_insert_with(Instant::now);
            if since.elapsed() < SPARE_POOL_GRACE {
                continue;
            }
            self.spare_since.remove(&id);
            self.pools.remove(&id);
            self.slots.0.retain(|slot| slot.pool != id);
            // The forwarder must stop trusting its address.
            context.wake.now();
            let engine = context.engine().clone();
            self.removals.push(spawn(async move {
                if let Err(error) = engine.remove_container(&id).await {
                    let cause = describe(&error);
                    tracing::warn!("a spare container stays until kindlb stops: {cause}");
                }
            }));
        }
    }

    /// Lets the pools that are just starting or going settle in the engine's list, for the next adoption.
    pub async fn finish_starts(&mut self) {
        for job in std::mem::take(&mut self.starting).into_values() {
            job.finish().await;
            self.has_adopted = false;
        }
        futures::future::join_all(self.removals.drain(..)).await;
    }

    /// A slot is live once its counter shows that a test packet has come through.
    async fn verify_slots(&mut self) -> Result<()> {
        if self.next_wakeup().is_none() {
            return Ok(());
        }
        for (id, pool) in &mut self.pools {
            let is_unproven = |slot: &Slot| slot.pool == *id && slot.state != SlotState::Live;
            if !self.slots.0.iter().any(is_unproven) {
                continue;
            }
            let counters = pool.kernel().shell.counters().await?;
            for slot in self.slots.0.iter_mut().filter(|slot| is_unproven(slot)) {
                let front = front_of(slot.portmap, &pool.kernel().helper.addresses);
                let count =
                    front.and_then(|front| counters.get(&Name::of_frontend(&slot_owner(), &front)));
                if count.is_some_and(|count| *count > 0) {
                    slot.state = SlotState::Live;
                }
            }
        }
        self.slots.give_up_on_silent(Instant::now());
        Ok(())
    }

    fn send_tests(&mut self) {
        let Some(interval) = self.next_wakeup() else { return };
        if self.last_test.is_some_and(|last| last.elapsed() < interval) {
            return;
        }
        self.last_test = Some(Instant::now());
        for slot in self.slots.0.iter().filter(|slot| slot.state != SlotState::Live) {
            let test = send_test(slot.portmap);
            tokio::spawn(tokio::time::timeout(Duration::from_secs(1), test));
        }
    }
}

/// From inside a container nothing can be sent to the machine's own 127.0.0.1.
fn can_test(context: &NetworkContext) -> bool {
    context.engine().info.own_container.is_none()
}

/// Returns a pool's test port, and where its packets arrive.
fn test_port(pool: &Helper) -> Option<(Portmap, Front)> {
    let portmap = *pool.portmaps.iter().find(|portmap| portmap.inside.number == TEST_PORT)?;
    Some((portmap, front_of(portmap, &pool.addresses)?))
}

fn slot_owner() -> Owner {
    Owner::system("slot")
}

/// Returns where a portmap's packets arrive in a pool that has the addresses `own`.
fn front_of(portmap: Portmap, own: &[IpAddr]) -> Option<Front> {
    Some(Front { address: Family::of(portmap.outside.ip()).pick(own)?, port: portmap.inside })
}

fn frontend(
    slot: &Slot,
    own: &[IpAddr],
    wanted: &BTreeMap<Front, Gate>,
) -> Option<(Front, Frontend)> {
    let mut frontend = Frontend::plain(&slot_owner(), slot.target.as_ref().map(Front::socket));
    if slot.target.is_some_and(|target| wanted.get(&target) == Some(&Gate::Closed)) {
        frontend.sources = Sources::nobody();
    }
    Some((front_of(slot.portmap, own)?, frontend))
}
