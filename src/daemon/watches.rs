//! All that kindlb keeps watching: the engine, each cluster, the nodes' health and DNS.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use crate::cluster::{Connection, Permission, Reader};
use crate::engine::{Engine, InventoryWatch};
use crate::model::gateway::GatewaySettings;
use crate::model::{Inventory, Objects};
use crate::plan::{self, ClusterPlan, Forwarding, Inputs, Options, Plan, Settings};
use crate::probe::{Prober, Probes};
use crate::task::Wake;

pub struct Watches {
    pub engine: Engine,
    pub inventory: Arc<Inventory>,
    /// The key is the cluster.
    pub connections: BTreeMap<String, Connection>,
    pub probes: Probes,
    /// It is told whenever an input of the plan has changed.
    pub changed: Wake,
    /// It is told whenever a status has been written.
    pub written: Wake,
    pub inventory_watch: InventoryWatch,
    permission: Permission,
    gateway: GatewaySettings,
}

impl Watches {
    pub async fn open(engine: Engine, options: &Options, permission: Permission) -> Result<Self> {
        let changed = Wake::default();
        let inventory_watch =
            InventoryWatch::start(engine.clone(), options.clusters.clone(), changed.clone())
                .await?;
        Ok(Self {
            engine,
            inventory: inventory_watch.latest(),
            connections: BTreeMap::new(),
            probes: Probes::new(changed.clone()),
            changed,
            written: Wake::default(),
            inventory_watch,
            permission,
            gateway: options.settings.gateway.clone(),
        })
    }

    /// Takes in the engine's latest inventory, and connects to each cluster in it.
    pub fn refresh(&mut self) {
        self.inventory = self.inventory_watch.latest();
        let clusters = &self.inventory.clusters;
        self.connections.retain(|name, connection| {
            clusters.get(name).is_some_and(|cluster| connection.is_for(cluster))
        });
        for (name, cluster) in clusters {
            let open = || {
                let (changed, written) = (self.changed.clone(), self.written.clone());
                Connection::open(
                    self.engine.clone(),
                    cluster.clone(),
                    self.permission,
                    self.gateway.clone(),
                    changed,
                    written,
                )
            };
            self.connections.entry(name.clone()).or_insert_with(open).follow_containers(cluster);
        }
    }

    pub fn readers(&self) -> BTreeMap<String, Reader> {
        let connections = self.connections.iter();
        connections.map(|(name, connection)| (name.clone(), connection.reader.clone())).collect()
    }

    pub fn plan(
        &self,
        settings: &Settings,
        forwarding: &BTreeMap<String, Forwarding>,
        previous: &Plan,
    ) -> Plan {
        let caches: Vec<_> = (self.connections.iter())
            .map(|(name, connection)| (name.as_str(), connection.reader.store.lock()))
            .collect();
        let may_use_proxy = |objects: &Objects| {
            !objects.gateway.gateways.is_empty() || objects.ingress.all().next().is_some()
        };
        if caches.iter().filter_map(|(_, cache)| cache.objects()).any(may_use_proxy) {
            let own = super::local::addresses().unwrap_or_default();
            self.probes.observations().machine = own.iter().map(|entry| entry.address).collect();
        }
        let inputs = Inputs {
            settings,
            inventory: &self.inventory,
            forwarding,
            objects: caches
                .iter()
                .filter_map(|(name, cache)| Some((*name, cache.objects()?)))
                .collect(),
            observations: &self.probes.observations(),
            now: crate::task::now(),
        };
        let plan = plan::plan(&inputs, previous);
        for (name, cluster) in &plan.clusters {
            if let Some(connection) = self.connections.get(name) {
                connection.ask_for(&cluster.proxy.materials);
            }
        }
        plan
    }

    /// Starts and ends probes and look-ups as these plans ask. A cluster with no prober is not probed.
    pub fn ask<'a>(
        &mut self,
        clusters: impl Iterator<Item = (&'a ClusterPlan, Option<&'a Prober>)>,
    ) {
        let mut probes = HashMap::new();
        let mut names = BTreeSet::new();
        for (cluster, prober) in clusters {
            names.extend(&cluster.names);
            if let Some(prober) = prober {
                probes.extend(
                    cluster.probes.iter().map(|(probe, cadence)| (*probe, (prober, *cadence))),
                );
            }
        }
        self.probes.ask(&probes, &names);
    }
}
