//! Which published port serves which front. Docker cannot edit a container's portmaps, so spare
//! ones are published in advance and pointed at fronts by rules.
//!
//! One pool of TCP slots always runs, so editing a Service restarts nothing. Further pools come as needed.
//! A slot that the engine does not list, or that does not answer, is skipped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::model::{EngineInfo, Failure, Family, Front, Port, Portmap, PortmapRequest, Protocol};

/// Runtimes in a VM publish a port with some delay.
const PUBLISHING_DELAY: Duration = Duration::from_secs(5);
const FIRST_INSIDE_PORT: u16 = 20_000;
/// Each pool also publishes this port, which is no slot and leads to no pod. It shows whether the engine's relay works.
pub const TEST_PORT: u16 = 19_999;
/// Each slot costs the engine a process and some firewall rules, so pools stay small.
const SPARE_TCP: usize = 16;
const SPARE_UDP: usize = 8;
const LARGEST_POOL: usize = 64;
/// This many slots are kept from addresses with more ports than that. A small Service then need not
/// wait while the pools for a large one start.
const RESERVE: usize = 4;
/// Docker Desktop publishes no UDP port unless its number is given. This range lies below the NodePorts,
/// and below the ranges from which Linux, macOS and Windows pick ports by default.
const UDP_PORTS: RangeInclusive<u16> = 20_000..=29_999;
/// One pool of this kind is always there.
pub const STANDING_KIND: SlotKind = (Protocol::Tcp, Family::V4);

/// Whether a slot lets connections in. It is closed if the source ranges leave this machine out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotState {
    /// A test packet has been sent to it, and has not arrived yet.
    Unverified {
        since: Instant,
    },
    Live,
    /// Nothing sent to it has arrived, as in a port range that Windows reserves.
    Dead,
}

#[derive(Clone, Debug)]
pub struct Slot {
    /// The container that publishes it.
    pub pool: String,
    pub portmap: Portmap,
    pub state: SlotState,
    pub target: Option<Front>,
}

pub type SlotKind = (Protocol, Family);

/// How far a front is from having its slot.
pub enum SlotStatus {
    /// The network publishes no ports.
    NotNeeded,
    Pending,
    Published(SocketAddr),
    /// It is published, and has stopped working for this cause.
    Broken(SocketAddr, String),
    /// The runtime publishes other ports, but none of this protocol and family.
    Unsupported(Failure),
    Failed(Failure),
}

pub fn kind_for(front: &Front) -> SlotKind {
    (front.port.protocol, front.family())
}

impl Slot {
    pub fn is_unverified(&self) -> bool {
        matches!(self.state, SlotState::Unverified { .. })
    }

    fn is_free(&self, kind: SlotKind) -> bool {
        self.state == SlotState::Live && self.target.is_none() && self.kind() == kind
    }

    pub fn kind(&self) -> SlotKind {
        (self.portmap.inside.protocol, Family::of(self.portmap.outside.ip()))
    }
}

/// Free slots are taken from the front, and a freed one goes to the back.
#[derive(Default)]
pub struct Slots(pub Vec<Slot>);

impl Slots {
    pub fn give_up_on_silent(&mut self, now: Instant) {
        for slot in &mut self.0 {
            if matches!(slot.state, SlotState::Unverified { since } if now >= since + PUBLISHING_DELAY)
            {
                slot.state = SlotState::Dead;
            }
        }
    }

    /// Returns how many more slots of each kind are needed, beyond the unverified ones. Each of
    /// `backends` has the fronts of its pods, of which any one is enough to serve it.
    pub fn assign<T>(
        &mut self,
        wanted: &BTreeMap<Front, T>,
        backends: &[Vec<Front>],
    ) -> BTreeMap<SlotKind, usize> {
        let is_stale =
            |slot: &mut Slot| slot.target.is_some_and(|front| !wanted.contains_key(&front));
        let freed: Vec<Slot> = self.0.extract_if(.., is_stale).collect();
        self.0.extend(freed.into_iter().map(|slot| Slot { target: None, ..slot }));

        self.give_each_a_first(backends, wanted);

        let by_address = wanted.keys().into_group_map_by(|front| (kind_for(front), front.address));
        let groups = by_address.into_iter().sorted_by_key(|(key, fronts)| (fronts.len(), *key));
        // The backends take turns, so that a small one is complete long before a large one.
        let turns: HashMap<&Front, usize> =
            backends.iter().flat_map(|fronts| fronts.iter().zip(0..)).collect();

        let served = self.by_front();
        let mut shortage: BTreeMap<SlotKind, usize> = BTreeMap::new();
        for ((kind, _), mut fronts) in groups {
            fronts.sort_by_key(|front| turns.get(front));
            let spared = if fronts.len() > RESERVE { RESERVE } else { 0 };
            let mut free = self.0.iter_mut().filter(|slot| slot.is_free(kind)).skip(spared);
            for front in fronts.into_iter().filter(|front| !served.contains_key(front)) {
                match free.next() {
                    Some(slot) => slot.target = Some(*front),
                    None => *shortage.entry(kind).or_default() += 1,
                }
            }
        }
        for slot in self.0.iter().filter(|slot| slot.is_unverified()) {
            shortage.entry(slot.kind()).and_modify(|missing| *missing = missing.saturating_sub(1));
        }
        shortage.retain(|_, missing| *missing > 0);
        shortage
    }

    /// A backend that has no slot at all may take one of the reserve.
    fn give_each_a_first<T>(&mut self, backends: &[Vec<Front>], wanted: &BTreeMap<Front, T>) {
        let mut served = self.by_front();
        for fronts in backends {
            let Some(first) = fronts.iter().find(|front| wanted.contains_key(front)) else {
                continue;
            };
            if fronts.iter().any(|front| served.contains_key(front)) {
                continue;
            }
            if let Some(slot) = self.0.iter_mut().find(|slot| slot.is_free(kind_for(first))) {
                slot.target = Some(*first);
                served.insert(*first, slot.portmap.outside);
            }
        }
    }

    pub fn has_any(&self, kind: SlotKind) -> bool {
        self.0.iter().any(|slot| slot.kind() == kind)
    }

    /// Returns the pools that serve nothing and are not worth keeping in advance.
    pub fn spare_pools(&self, shortage: &BTreeMap<SlotKind, usize>) -> BTreeSet<String> {
        let pools = self.0.iter().into_group_map_by(|slot| &slot.pool);
        // Dead slots of a kind that is short stay, because they show that more would not help.
        let is_needed = |slot: &&Slot| {
            slot.target.is_some() || slot.is_unverified() || shortage.contains_key(&slot.kind())
        };
        let idle = pools.into_iter().filter(|(_, slots)| !slots.iter().any(is_needed));

        let mut free = self.0.iter().filter(|slot| slot.is_free(STANDING_KIND)).count();
        let mut spare = BTreeSet::new();
        for (pool, slots) in idle.sorted_by_key(|(pool, slots)| (Reverse(slots.len()), *pool)) {
            let own = slots.iter().filter(|slot| slot.is_free(STANDING_KIND)).count();
            let standing = slots.iter().filter(|slot| slot.kind() == STANDING_KIND).count();
            if free - own >= RESERVE || !(1..=SPARE_TCP).contains(&standing) {
                free -= own;
                spare.insert(pool.clone());
            }
        }
        spare
    }

    /// Returns the ports of a new pool that ends a shortage and has some to spare. The first of a
    /// kind is small, because that starts sooner. `udp_ports` are this machine's ports to use for UDP.
    pub fn new_pool(
        &self,
        kind: SlotKind,
        missing: usize,
        udp_ports: impl IntoIterator<Item = u16>,
    ) -> Vec<PortmapRequest> {
        let (protocol, family) = kind;
        let step = if protocol == Protocol::Tcp { SPARE_TCP } else { SPARE_UDP };
        let size =
            if self.has_any(kind) { (missing + RESERVE).next_multiple_of(step) } else { step };
        let is_unused = |port: &u16| self.0.iter().all(|slot| slot.portmap.outside.port() != *port);
        let mut udp_ports = udp_ports.into_iter().filter(is_unused);
        let request = |number| PortmapRequest {
            inside: Port { number, protocol },
            family,
            outside: if protocol == Protocol::Udp { udp_ports.next() } else { None },
        };
        (FIRST_INSIDE_PORT..).take(size.min(LARGEST_POOL)).chain([TEST_PORT]).map(request).collect()
    }

    pub fn by_front(&self) -> HashMap<Front, SocketAddr> {
        self.0.iter().filter_map(|slot| Some((slot.target?, slot.portmap.outside))).collect()
    }

    /// After so many dead slots no more are added. The engine picks TCP ports in sequence, and
    /// Windows reserves them a hundred at a time; UDP ports are picked at random.
    pub fn is_hopeless(&self, kind: SlotKind, engine: &EngineInfo) -> bool {
        let most_dead = match kind {
            // Podman passes what arrives at ::1 to the container's IPv4 address, or not at all.
            (_, Family::V6) if engine.is_podman() && self.count(kind, SlotState::Live) == 0 => 1,
            (Protocol::Tcp, _) => 120,
            _ => 2 * SPARE_UDP,
        };
        self.count(kind, SlotState::Dead) >= most_dead
    }

    /// Returns the status of a front of this kind that has no slot.
    pub fn missing(&self, kind: SlotKind, engine: &EngineInfo, network: &str) -> SlotStatus {
        let are_all_dead =
            self.count(kind, SlotState::Dead) > 0 && self.count(kind, SlotState::Live) == 0;
        if !are_all_dead && !self.is_hopeless(kind, engine) {
            return SlotStatus::Pending;
        }
        let (protocol, family) = kind;
        let what = format!(
            "the {family} {protocol} ports that the engine at {} publishes do not answer here",
            engine.address
        );
        if !self.0.iter().any(|slot| slot.state == SlotState::Live) {
            let help = format!(
                "if the engine is remote, run kindlb beside it, or as a container with `--network {network}`"
            );
            return SlotStatus::Failed(Failure::new(what, help));
        }
        let help = match kind {
            (_, Family::V6) if engine.is_podman() => {
                "Podman publishes only IPv4, so give the Service an IPv4 address too"
            }
            (Protocol::Udp, _) => {
                "others do, so check that the runtime forwards UDP; colima's SSH forwarder does not"
            }
            (_, Family::V6) => "others do, so give the Service an IPv4 address too",
            _ => "others do, so check that the runtime forwards such ports",
        };
        SlotStatus::Unsupported(Failure::new(what, help))
    }

    fn count(&self, kind: SlotKind, state: SlotState) -> usize {
        self.0.iter().filter(|slot| slot.kind() == kind && slot.state == state).count()
    }
}

/// Returns the ports on which UDP slots may be published. `ephemeral` is this kernel's
/// `ip_local_port_range`, which WSL2's mirrored mode keeps Windows from binding.
pub fn udp_ports(ephemeral: Option<RangeInclusive<u16>>) -> Vec<u16> {
    let is_outside = |port: &u16| ephemeral.as_ref().is_none_or(|range| !range.contains(port));
    let outside: Vec<u16> = UDP_PORTS.filter(is_outside).collect();
    // A range that is widened for load tests covers them all, and mirrored mode's never does.
    if outside.len() < 4 * LARGEST_POOL { UDP_PORTS.collect() } else { outside }
}

#[cfg(test)]
mod tests;
