//! What Gateways and Ingresses have in common: the ways to the proxy, and from it to pods.

mod backends;
mod endpoints;
mod patterns;
mod ports;
mod private;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use regex::bytes::Regex;

pub use self::backends::{BackendPort, Upstreams, unusable_upstream};
pub use self::ports::{families, host_ports};
use self::private::Leases;
pub(super) use self::private::PrivatePorts;
use super::queries::Queries;
use super::service::ClusterContext;
use super::{ClusterPlan, Phase, ReadCluster};
use crate::http::{PortTable, Upstream};
use crate::model::{Material, MaterialName, Network, Objects, Problem, ProxySocket, ServicePort};

/// What the proxy does for one balancer.
#[derive(Debug, Default)]
pub struct Proxied {
    /// The ports that the proxy serves.
    pub tables: Vec<Arc<PortTable>>,
    pub sockets: Vec<ProxySocket>,
    /// The backends of those tables.
    pub upstreams: Vec<Arc<Upstream>>,
    /// All of the balancer's ports, as a Service would have them.
    pub ports: Vec<ServicePort>,
    /// Whether it answers is not known yet, and will be in a moment.
    pub is_pending: bool,
    /// Why connections do not reach the proxy.
    pub obstacle: Option<Problem>,
}

/// What all of one cluster's proxied balancers share.
#[derive(Clone, Debug, Default)]
pub struct SharedPlan {
    /// The Secrets and ConfigMaps that must be read.
    pub materials: BTreeSet<MaterialName>,
    /// When the plan must be made again even if nothing happens.
    pub expires: Option<Instant>,
    leases: Leases,
    /// Compiling a pattern costs more than all the rest of planning its route.
    patterns: HashMap<String, Result<Regex, String>>,
}

impl SharedPlan {
    /// Returns the plan for a cluster whose objects cannot be read.
    pub(super) fn carried_over(&self) -> Self {
        Self { expires: None, ..self.clone() }
    }
}

/// What planning for the proxy reads in one cluster, and what it gathers on the way.
pub(super) struct ProxyPlanner<'a, 'b> {
    pub cluster: &'a str,
    pub objects: &'a Objects,
    pub context: &'b ClusterContext<'b>,
    pub before: Option<&'a ClusterPlan>,
    network: &'a Network,
    queries: &'b mut Queries<'a>,
    private: &'b mut PrivatePorts,
    plan: SharedPlan,
    lacks_material: bool,
    recent_patterns: Vec<String>,
}

impl<'a, 'b> ProxyPlanner<'a, 'b> {
    pub fn new(
        read: &ReadCluster<'a>,
        context: &'b ClusterContext<'b>,
        queries: &'b mut Queries<'a>,
        private: &'b mut PrivatePorts,
    ) -> Self {
        let leases = read.before.map(|before| before.proxy.leases.clone()).unwrap_or_default();
        Self {
            cluster: &read.cluster.name,
            objects: read.objects,
            context,
            before: read.before,
            network: read.space.network,
            queries,
            private,
            plan: SharedPlan { leases, ..SharedPlan::default() },
            lacks_material: false,
            recent_patterns: Vec::new(),
        }
    }

    /// Asks for the object to be read, and returns a part of it. The error is a whole sentence.
    pub fn material<T: Clone>(
        &mut self,
        name: MaterialName,
        part: fn(&Material) -> &Result<T, String>,
    ) -> Result<T, String> {
        let material = self.objects.materials.get(&name);
        self.lacks_material |= material.is_none();
        let read =
            material.map_or_else(|| Err("has not been read yet".to_owned()), |it| part(it).clone());
        let outcome = read.map_err(|why| format!("{name} {why}"));
        self.plan.materials.insert(name);
        outcome
    }

    /// Tells whether a Secret or a ConfigMap that the present balancer needs has not been read yet.
    pub fn lacks_material(&self) -> bool {
        self.lacks_material
    }

    /// Tells whether anything that was asked for since the last call has not been read yet.
    pub fn take_lack_of_material(&mut self) -> bool {
        std::mem::take(&mut self.lacks_material)
    }

    /// Adds the private frontends for all tables that are in `planned` by now.
    pub fn finish(mut self, planned: &mut ClusterPlan) {
        let private = self.private_balancer(planned);
        if let Some(private) = private.filter(|_| self.context.forwarding.phase != Phase::Observed)
        {
            planned.balancers.insert(private.owner.clone(), Arc::new(private));
        }
        planned.proxy = self.plan;
    }

    fn plan_again(&mut self, at: Instant) {
        self.plan.expires = Some(self.plan.expires.map_or(at, |other| other.min(at)));
    }
}
