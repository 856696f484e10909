//! From what has changed in a cluster to the jobs that must run.

use std::collections::BTreeSet;

use super::{ClusterInputs, ClusterPlanner};
use crate::model::{Objects, Owner, OwnerKind, changed_keys, changes};
use crate::plan::address::Reallocation;
use crate::plan::limits;
use crate::plan::memo::{Job, Key};
use crate::plan::reads::few_services_in;

/// Returns the job that plans an owner's balancer.
fn job_of(owner: &Owner) -> Job {
    match owner.kind {
        OwnerKind::Service => Job::Service(owner.object.clone()),
        OwnerKind::Gateway => Job::Gateway(owner.object.clone()),
        OwnerKind::Ingress => Job::IngressBalancer,
        OwnerKind::System => Job::PrivateFrontends,
    }
}

impl ClusterPlanner {
    /// `observed` are the keys of the observations that have changed.
    pub fn schedule_changes(&mut self, inputs: ClusterInputs<'_>, observed: &[Key], is_all: bool) {
        let new = inputs.objects;
        let old = std::mem::replace(&mut self.snapshot, new.clone());
        observed.iter().for_each(|key| self.memo.invalidate(key));
        self.memo.schedule_due(inputs.all.now);
        self.schedule_objects(inputs, &old);

        if is_all
            || self.memo.pop_if(|job| *job == Job::Nodes).is_some()
            || old.nodes != new.nodes
            || old.gateway.installed != new.gateway.installed
        {
            self.memo.schedule_all();
            self.memo.schedule(Job::GatewayApi);
            self.schedule_objects(inputs, &Objects::default());
            // A balancer that was adopted, or kept while its kind was not listed, may have no object.
            self.plan.balancers.values().for_each(|kept| self.memo.schedule(job_of(&kept.owner)));
        }
    }

    /// Schedules the job of each object that differs from `old`, and the jobs that have read it.
    fn schedule_objects(&mut self, inputs: ClusterInputs<'_>, old: &Objects) {
        let (new, memo) = (inputs.objects, &mut self.memo);
        let mut namespaces = BTreeSet::new();
        for (name, before, now) in changes(&old.services, &new.services) {
            namespaces.extend((before.is_some() != now.is_some()).then_some(&name.namespace));
            memo.invalidate(&Key::Service(name.clone()));
            self.gateways.follow_service(name, now, memo);
            let served = now.filter(|service| inputs.all.settings.serves(service));
            self.services.set(name, served.map(|service| service.created));
            if before.into_iter().chain(now).any(|service| service.concerns_a_provider()) {
                memo.schedule(Job::Service(name.clone()));
            }
        }
        for namespace in namespaces {
            let key = Key::ServiceNames(namespace.clone());
            let has_few = |objects| few_services_in(objects, namespace).is_some();
            if memo.is_read(&key) && (has_few(old) || has_few(new)) {
                memo.invalidate(&key);
            }
        }
        for name in self.services.settle(limits::SERVICES_PER_CLUSTER) {
            memo.schedule(Job::Service(name));
        }
        for (service, _) in changed_keys(&old.slices, &new.slices) {
            memo.invalidate(&Key::Slices(service.clone()));
        }
        for name in changed_keys(&old.data_sources, &new.data_sources) {
            memo.invalidate(&Key::DataSource(name.clone()));
        }
        crate::plan::ingress::schedule_changes(&old.ingress, &new.ingress, memo);
        self.gateways.schedule_changes(&old.gateway, &new.gateway, memo);
    }

    pub fn schedule_reallocation(&mut self, cluster: &str, reallocation: &Reallocation) {
        for owner in reallocation.owners.iter().filter(|owner| &*owner.cluster == cluster) {
            self.memo.schedule(job_of(owner));
        }
        for address in &reallocation.addresses {
            self.memo.invalidate(&Key::Allocated(*address));
        }
    }
}
