//! All that kindlb keeps watching: the engine, each cluster, the nodes' health and DNS.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::network::local_bridge;
use super::state::{ClusterName, MachineState};
use crate::cluster::{Connection, Connector, Permission, Reader};
use crate::engine::{Engine, InventoryWatch};
use crate::model::{Access, EngineInfo, Inventory, Objects, OrdMap};
use crate::plan::{ClusterPlan, Forwarding, Inputs, Options, Planner, Settings, Work};
use crate::probe::{Prober, Probes, Questions};
use crate::task::Wake;

const OVERLAPS_LAST: Duration = Duration::from_secs(5);

pub struct Watches {
    connector: Connector,
    pub inventory: Arc<Inventory>,
    pub connections: BTreeMap<ClusterName, Connection>,
    pub probes: Probes,
    /// Woken whenever an input of the plan has changed.
    pub changed: Wake,
    /// Woken whenever a status has been written.
    pub written: Wake,
    pub inventory_watch: InventoryWatch,
    /// The inventory as the engine has it, which knows nothing of this machine.
    listed: Arc<Inventory>,
    /// When this machine's networks are to be listed again. `None` if no address is ever put here.
    overlaps_due: Option<Instant>,
}

impl Watches {
    pub async fn open(engine: Engine, options: &Options, permission: Permission) -> Result<Self> {
        let changed = Wake::default();
        let inventory_watch =
            InventoryWatch::start(engine.clone(), options.clusters.clone(), changed.clone())
                .await?;
        Ok(Self {
            connector: Connector { engine, permission, gateway: options.settings.gateway.clone() },
            inventory: Arc::default(),
            connections: BTreeMap::new(),
            probes: Probes::new(changed.clone()),
            changed,
            written: Wake::default(),
            inventory_watch,
            listed: Arc::default(),
            overlaps_due: (options.access != Some(Access::Portmap) && !options.port_mapping)
                .then(Instant::now),
        })
    }

    /// Takes in the engine's latest inventory, and connects to each cluster in it.
    pub fn refresh(&mut self) {
        let latest = self.inventory_watch.latest();
        let is_new = !Arc::ptr_eq(&self.listed, &latest);
        if is_new {
            self.probes.follow_nodes(&self.connector.engine, &latest);
            (self.inventory, self.listed) = (latest.clone(), latest);
        }
        // A laptop changes networks, and nothing tells us.
        if self.overlaps_due.is_some_and(|due| is_new || due <= Instant::now()) {
            self.overlaps_due = Some(Instant::now() + OVERLAPS_LAST);
            let current =
                with_overlaps(Inventory::clone(&self.listed), &self.connector.engine.info);
            if *self.inventory != current {
                self.inventory = Arc::new(current);
            }
        }
        let clusters = &self.inventory.clusters;
        self.connections.retain(|name, connection| {
            clusters.get(name).is_some_and(|cluster| connection.is_for(cluster))
        });
        for (name, cluster) in clusters {
            let open = || Connection::open(&self.connector, cluster, &self.changed, &self.written);
            self.connections.entry(name.clone()).or_insert_with(open).follow_containers(cluster);
        }
    }

    pub fn readers(&self) -> BTreeMap<String, Reader> {
        let connections = self.connections.iter();
        connections.map(|(name, connection)| (name.clone(), connection.reader.clone())).collect()
    }

    /// Brings the planner up to date with snapshots of all that is watched.
    pub fn plan(
        &self,
        planner: &mut Planner,
        settings: &Settings,
        forwarding: &BTreeMap<String, Forwarding>,
    ) -> Work {
        let snapshots: Vec<(&str, Objects)> = (self.connections.iter())
            .filter_map(|(name, connection)| {
                Some((name.as_str(), connection.reader.store.objects()?))
            })
            .collect();
        let mut observations = self.probes.observations().clone();
        let may_use_proxy = |(_, objects): &(&str, Objects)| {
            !objects.gateway.gateways.is_empty() || objects.ingress.all().next().is_some()
        };
        if snapshots.iter().any(may_use_proxy) {
            let own = super::local::addresses().unwrap_or_default();
            observations.machine = own.iter().map(|entry| entry.address).collect();
        }
        let work = planner.update(&Inputs {
            settings,
            inventory: &self.inventory,
            forwarding,
            objects: snapshots.iter().map(|(name, objects)| (*name, objects)).collect(),
            observations: &observations,
            now: crate::task::now(),
        });
        for (name, cluster) in &planner.plan().clusters {
            if let Some(connection) = self.connections.get(name) {
                connection.ask_for(&cluster.subscriptions.data_sources);
            }
        }
        work
    }

    /// Tells the plan to which pods the proxy has no way.
    pub fn follow_slots(&self, machine: &MachineState) {
        let applied = machine.networks.values().filter_map(|network| network.applied.as_ref());
        let problems = OrdMap::unions(applied.map(|applied| applied.access.slot_problems.clone()));
        let known = &mut self.probes.observations().slot_problems;
        if *known != problems {
            *known = problems;
            self.changed.now();
        }
    }

    /// Starts and ends probes and look-ups as a cluster's plan asks.
    pub fn ask(&mut self, cluster: &str, plan: &ClusterPlan, prober: Option<&Prober>) {
        let (probes, names) =
            (plan.subscriptions.probes.clone(), plan.subscriptions.dns_names.clone());
        self.probes.ask(cluster, Questions { probes, prober: prober.cloned(), names });
    }
}

/// Adds this machine's networks to each kind network whose addresses may become aliases here. One that
/// covers a whole subnet leaves nothing to allocate, and is reported by the aliases.
fn with_overlaps(mut inventory: Inventory, engine: &EngineInfo) -> Inventory {
    let local = super::local::addresses().unwrap_or_default();
    for network in inventory.networks.values_mut() {
        if engine.own_container.is_some() || local_bridge(network, engine).is_some() {
            continue;
        }
        for entry in local.iter().filter(|entry| entry.network != entry.address.into()) {
            let mut prefixes = network.subnets.iter().map(|subnet| subnet.prefix);
            if prefixes.any(|prefix| prefix != entry.network && prefix.contains(&entry.network)) {
                network.overlaps.insert(entry.network, entry.interface.clone());
            }
        }
    }
    inventory
}
