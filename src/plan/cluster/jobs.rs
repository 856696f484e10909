//! One round of a cluster's jobs: the requests for addresses, and after the allocator all the rest.

use std::sync::Arc;

use super::{ClusterInputs, ClusterPlanner};
use crate::model::{ObjectName, Owner, OwnerKind, Published, StatusUpdate, assign};
use crate::plan::address::{Allocator, OwnAddresses};
use crate::plan::context::ClusterContext;
use crate::plan::gateway;
use crate::plan::limits::Quota;
use crate::plan::memo::{Job, Key};
use crate::plan::output::{ClusterPlan, Unserved};
use crate::plan::proxied::{PrivatePorts, ProxyPlanner};
use crate::plan::reads::Reads;
use crate::plan::served::Served;
use crate::plan::service::{Nodes, ServiceInput};

/// A kind that has not been listed is not planned. All its jobs are scheduled once it is.
fn can_run(job: &Job, plan: &ClusterPlan) -> bool {
    match job {
        Job::Ingress(_) | Job::IngressHost(_) | Job::IngressBalancer | Job::IngressStatus(_) => {
            plan.listed.ingresses
        }
        Job::Route(_) | Job::Gateway(_) | Job::RouteStatus(_) | Job::GatewayApi => {
            plan.listed.gateways
        }
        Job::Nodes | Job::Service(_) | Job::Upstream(_) | Job::PrivateFrontends => true,
    }
}

impl ClusterPlanner {
    /// Tells the allocator what the scheduled owners ask for. Returns whether any job is scheduled.
    pub fn request_addresses(
        &mut self,
        inputs: ClusterInputs<'_>,
        allocator: &mut Allocator,
    ) -> bool {
        if !self.memo.begin_round() {
            return false;
        }
        let ClusterInputs { all, cluster, objects } = inputs;
        // The Ingresses' request depends on which of them are kindlb's.
        while let Some(job) = self.memo.pop_if(|job| matches!(job, Job::Nodes | Job::Ingress(_))) {
            if let (Job::Ingress(name), true) = (&job, can_run(&job, &self.plan)) {
                let mut reads = Reads::new(objects, all.observations, &mut self.memo);
                let owner = Owner::new(OwnerKind::Ingress, &cluster.name, name);
                let (patterns, plan) = (&mut self.patterns, &mut self.plan);
                self.ingresses.read(&owner, objects, all.settings, &mut reads, patterns, plan);
                reads.finish(job);
            }
        }

        let families = inputs.families();
        let network: Arc<str> = cluster.network.as_str().into();
        for job in self.memo.scheduled().iter().filter(|job| can_run(job, &self.plan)) {
            let (owner, request) = match job {
                Job::Service(name) => {
                    let input = service_input(name, inputs, &self.services, &self.plan);
                    let request = input.and_then(|input| input.address_request(&network));
                    allocator.request(Owner::service(&cluster.name, name), request);
                    continue;
                }
                Job::Gateway(name) => (
                    Owner::new(OwnerKind::Gateway, &cluster.name, name),
                    gateway::address_request(&objects.gateway, name, &network, &families),
                ),
                Job::IngressBalancer => (
                    Owner::of_all_ingresses(&cluster.name),
                    self.ingresses.address_request(&network, &families),
                ),
                _ => continue,
            };
            let previous = self.plan.balancer(&owner);
            allocator.request(owner, request.map(|request| request.after(previous)));
        }
        true
    }

    pub fn run_jobs(
        &mut self,
        inputs: ClusterInputs<'_>,
        ours: OwnAddresses<'_>,
        ports: &mut PrivatePorts,
    ) {
        let ClusterInputs { all, cluster, objects } = inputs;
        let mut reads = Reads::new(objects, all.observations, &mut self.memo);
        let nodes = Nodes::new(cluster, all.inventory, objects, &mut reads);
        let health_checks = reads.suspend();
        let context = ClusterContext {
            cluster: &cluster.name,
            nodes: &nodes,
            network: &all.inventory.networks[&cluster.network],
            forwarding: &all.forwarding_of(&cluster.network),
            settings: all.settings,
            ours,
            now: all.now,
        };

        while let Some(job) = self.next_job() {
            if can_run(&job, &self.plan) {
                self.run(job, inputs, &context, ports);
            }
        }
        self.node_usage.follow(&self.plan.balancers);
        // Nodes are probed only while something depends on them.
        if self.plan.balancers.is_empty() {
            self.memo.forget(&Job::Nodes);
            self.plan.absent_nodes.clear();
        } else {
            self.memo.record(Job::Nodes, health_checks);
            self.plan.absent_nodes = nodes.absent(&self.node_usage);
        }
        self.drop_unread();
        self.plan.has_gateway_secrets = self.gateways.have_their_secrets();
        self.plan.subscriptions = self.memo.subscriptions.clone();
    }

    fn next_job(&mut self) -> Option<Job> {
        // An upstream may pass from one route to another, so only now is it known which are unused.
        if self.memo.scheduled().first().is_none_or(|job| *job == Job::PrivateFrontends) {
            self.drop_unread();
        }
        self.memo.pop_if(|_| true)
    }

    /// Drops the results that no job reads any more.
    fn drop_unread(&mut self) {
        while let Some(key) = self.memo.pop_unread() {
            match key {
                Key::Upstream(key) => {
                    self.plan.upstreams.remove(&key);
                    self.memo.forget(&Job::Upstream(key));
                }
                Key::Lease(_) => self.memo.schedule(Job::PrivateFrontends),
                _ => {}
            }
        }
    }

    fn run(
        &mut self,
        job: Job,
        inputs: ClusterInputs<'_>,
        context: &ClusterContext<'_>,
        ports: &mut PrivatePorts,
    ) {
        let objects = inputs.objects;
        let reads = Reads::new(objects, inputs.all.observations, &mut self.memo);
        let (leases, patterns, plan) = (&mut self.leases, &mut self.patterns, &mut self.plan);
        let proxy = &mut ProxyPlanner { context, reads, leases, ports, patterns, plan };
        match &job {
            Job::Nodes | Job::Ingress(_) => return,
            Job::Service(name) => plan_service(name, inputs, &self.services, proxy),
            // A route's reads are recorded when its Gateway attaches it.
            Job::Route(route) => return self.gateways.queue_route(route, proxy),
            Job::Upstream(key) => proxy.replan_upstream(key),
            Job::IngressHost(host) => self.ingresses.plan_host(host, proxy),
            Job::IngressBalancer => self.ingresses.plan_balancer(proxy),
            Job::IngressStatus(name) => self.ingresses.plan_status(name, proxy),
            Job::Gateway(name) => self.gateways.plan_gateway(name, &objects.gateway, proxy),
            Job::RouteStatus(route) => self.gateways.plan_route_status(route, proxy),
            Job::GatewayApi => self.gateways.plan_other_statuses(&objects.gateway, proxy),
            Job::PrivateFrontends => proxy.plan_private_frontends(),
        }
        proxy.reads.finish(job);
    }
}

/// Returns `None` for a Service that is not kindlb's.
fn service_input<'a>(
    name: &ObjectName,
    ClusterInputs { all, cluster, objects }: ClusterInputs<'a>,
    quota: &Quota<ObjectName>,
    plan: &ClusterPlan,
) -> Option<ServiceInput<'a>> {
    let service = objects.services.get(name).filter(|service| all.settings.serves(service))?;
    let owner = Owner::service(&cluster.name, name);
    // The result for an earlier Service of the same name does not count.
    let is_its_own = |served: &&Arc<Served>| served.uid().is_none_or(|uid| uid == service.uid);
    let previous = plan.served.get(&owner).filter(is_its_own).cloned();
    Some(ServiceInput { owner, service, previous, is_admitted: quota.admits(name) })
}

fn plan_service<'a>(
    name: &ObjectName,
    inputs: ClusterInputs<'a>,
    quota: &Quota<ObjectName>,
    proxy: &mut ProxyPlanner<'a>,
) {
    let owner = Owner::service(proxy.context.cluster, name);
    assign(&mut proxy.plan.unserved, &owner, None);
    if let Some(input) = service_input(name, inputs, quota, proxy.plan) {
        return input.plan(proxy);
    }
    proxy.reads.retire();
    proxy.plan.remove(&owner);
    let service = inputs.objects.services.get(name);
    if let Some(service) = service.filter(|service| inputs.all.settings.answers_for(service)) {
        let withdrawal = StatusUpdate::new(owner.clone(), service, Published::default());
        proxy.plan.unserved.insert(owner, Arc::new(Unserved { withdrawal, orphaned: None }));
    }
}
