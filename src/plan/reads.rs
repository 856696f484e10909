//! The only way for a job to read objects and observations. Each read is recorded, also of what is absent.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::deadlines::bring_forward;
use super::memo::{Dependencies, Job, Key, Memo, RouteKey};
use crate::model::gateway::{
    ApiKind, BackendTlsPolicySpec, ClassSpec, GatewayObjects, GatewaySpec, GrantSpec,
    ListenerSetSpec, Meta, Object, RouteSpec,
};
use crate::model::text::did_you_mean;
use crate::model::{
    Cadence, DataSource, DnsAnswer, Front, ObjectName, Objects, Observations, OrdMap, Probe,
    ProbeResult, Problem, ProxySocket, RelaySocket, Service, Slice, SourceData, fingerprint,
};

pub struct Reads<'a> {
    objects: &'a Objects,
    observations: &'a Observations,
    pub memo: &'a mut Memo,
    seen: Dependencies,
}

fn in_namespace<'a, T>(
    table: &'a OrdMap<ObjectName, T>,
    namespace: &Arc<str>,
) -> impl Iterator<Item = (&'a ObjectName, &'a T)> + use<'a, T> {
    let first = ObjectName { namespace: namespace.clone(), name: Arc::default() };
    table.range(first.clone()..).take_while(move |(name, _)| name.namespace == first.namespace)
}

/// Returns `None` for a large namespace, where each new Service would rerun too many comparisons.
pub fn few_services_in<'a>(objects: &'a Objects, namespace: &Arc<str>) -> Option<Vec<&'a str>> {
    const MOST: usize = 100;
    let own = in_namespace(&objects.services, namespace).take(MOST + 1);
    let names = Vec::from_iter(own.map(|(name, _)| &*name.name));
    (names.len() <= MOST).then_some(names)
}

impl<'a> Reads<'a> {
    pub fn new(objects: &'a Objects, observations: &'a Observations, memo: &'a mut Memo) -> Self {
        Self { objects, observations, memo, seen: Dependencies::default() }
    }

    /// Hands what has been read so far to the memo, as all that `job` depends on.
    pub fn finish(&mut self, job: Job) {
        self.memo.record(job, std::mem::take(&mut self.seen));
    }

    /// Sets aside what has been read so far, while a job runs inside another.
    pub fn suspend(&mut self) -> Dependencies {
        std::mem::take(&mut self.seen)
    }

    /// Finishes the inner job, and goes on with the outer one.
    pub fn resume(&mut self, inner: Job, outer: Dependencies) {
        self.finish(inner);
        self.seen = outer;
    }

    /// Records that the job has read another job's result.
    pub fn depend_on(&mut self, key: Key) {
        self.seen.keys.push(key);
    }

    pub fn rerun_at(&mut self, deadline: Instant) {
        bring_forward(&mut self.seen.deadline, deadline);
    }

    pub fn rerun_in_next_round(&mut self) {
        self.seen.is_unsettled = true;
    }

    /// Records that the job has no result any more.
    pub fn retire(&mut self) {
        self.seen.is_retired = true;
    }

    pub fn service(&mut self, name: &ObjectName) -> Option<&'a Service> {
        self.depend_on(Key::Service(name.clone()));
        self.objects.services.get(name).map(Arc::as_ref)
    }

    /// Returns the end of a sentence that suggests another Service for one that is missing, or nothing.
    pub fn similar_service(&mut self, missing: &ObjectName) -> String {
        self.depend_on(Key::ServiceNames(missing.namespace.clone()));
        let others = few_services_in(self.objects, &missing.namespace);
        did_you_mean(&missing.name, others.unwrap_or_default())
    }

    pub fn slices(&mut self, service: &ObjectName) -> Vec<&'a Slice> {
        self.depend_on(Key::Slices(service.clone()));
        self.objects.slices_of(service).collect()
    }

    /// Subscribes to a Secret or a ConfigMap, and returns one part. The error is a whole sentence.
    pub fn source_data<T: Clone>(
        &mut self,
        name: &DataSource,
        part: fn(&SourceData) -> &Result<T, String>,
    ) -> Result<T, String> {
        self.depend_on(Key::DataSource(name.clone()));
        let Some(source_data) = self.objects.data_sources.get(name) else {
            self.seen.awaits_secrets = true;
            return Err(format!("{name} has not been read yet"));
        };
        part(source_data).clone().map_err(|cause| format!("{name} {cause}"))
    }

    pub fn is_fetched(&mut self, name: &DataSource) -> bool {
        self.depend_on(Key::DataSource(name.clone()));
        self.objects.data_sources.contains_key(name)
    }

    /// Tells whether the job has asked for a Secret or a ConfigMap that has not been fetched yet.
    pub fn awaits_secrets(&self) -> bool {
        self.seen.awaits_secrets
    }

    pub fn namespace(&mut self, name: &Arc<str>) -> Option<&'a Meta> {
        self.depend_on(Key::Namespace(name.clone()));
        self.objects.gateway.namespaces.get(&ObjectName::new("", name)).map(|found| &found.meta)
    }

    pub fn is_being_deleted(&mut self, namespace: &Arc<str>) -> bool {
        self.depend_on(Key::Namespace(namespace.clone()));
        self.objects.ingress.deleting_namespaces.get(&**namespace) == Some(&true)
    }

    pub fn grants(
        &mut self,
        namespace: &Arc<str>,
    ) -> impl Iterator<Item = &'a Arc<Object<GrantSpec>>> + use<'a> {
        self.depend_on(Key::Grants(namespace.clone()));
        in_namespace(&self.objects.gateway.grants, namespace).map(|(_, grant)| grant)
    }

    pub fn policies(
        &mut self,
        namespace: &Arc<str>,
    ) -> impl Iterator<Item = &'a Arc<Object<BackendTlsPolicySpec>>> + use<'a> {
        self.depend_on(Key::Policies(namespace.clone()));
        in_namespace(&self.objects.gateway.policies, namespace).map(|(_, policy)| policy)
    }

    /// Returns the Gateway's class, if that is one of ours.
    pub fn class_of(&mut self, gateway: &Object<GatewaySpec>) -> Option<&'a Object<ClassSpec>> {
        self.depend_on(Key::GatewayClass(gateway.spec.gateway_class_name.as_str().into()));
        self.objects.gateway.class_of(gateway)
    }

    pub fn listener_sets(&mut self, gateway: &Meta) -> Vec<&'a Arc<Object<ListenerSetSpec>>> {
        self.depend_on(Key::ListenerSets(gateway.name.clone()));
        self.objects.gateway.listener_sets_of(gateway).collect()
    }

    /// Returns the objects in which to look for a route's parents.
    pub fn parents(&mut self) -> &'a GatewayObjects {
        self.depend_on(Key::Parents);
        &self.objects.gateway
    }

    /// A change to the installed kinds reruns every job, so this records nothing.
    pub fn is_installed(&self, kind: ApiKind) -> bool {
        self.objects.gateway.installed(kind).is_some()
    }

    /// A change to a route schedules it on each Gateway that it concerns, so this records nothing.
    pub fn route(&self, key: &RouteKey) -> Option<&'a Arc<Object<RouteSpec>>> {
        self.objects.gateway.routes.get(&key.kind)?.get(&key.name)
    }

    /// A port that is lossy counts as up.
    pub fn probe(&mut self, probe: Probe, cadence: Cadence) -> Option<ProbeResult> {
        self.depend_on(Key::Probe(probe));
        self.seen.probes.push((probe, cadence));
        let outcome = self.observations.probes.get(&probe).copied();
        if self.is_lossy(probe) { Some(ProbeResult::Up) } else { outcome }
    }

    /// The job must have asked for the probe.
    pub fn is_lossy(&self, probe: Probe) -> bool {
        self.observations.probes.get(&probe) == Some(&ProbeResult::Lossy)
    }

    pub fn slot_problem(&mut self, front: &Front) -> Option<&'a Problem> {
        self.depend_on(Key::Slot(front.port.number));
        self.observations.slot_problems.get(front)
    }

    pub fn resolve(&mut self, name: &str) -> Option<&'a DnsAnswer> {
        self.depend_on(Key::DnsName(name.into()));
        self.observations.names.get(name)
    }

    /// Returns the port that the proxy has opened for a socket, or why it could not.
    pub fn proxy_port(&mut self, socket: &ProxySocket) -> Option<&'a Result<u16, String>> {
        self.depend_on(Key::ProxySocket(fingerprint(socket)));
        self.observations.proxy.sockets.get(socket)
    }

    /// Returns the port that a relay has opened, or why it could not.
    pub fn relay_port(&mut self, socket: RelaySocket) -> Option<&'a Result<u16, String>> {
        self.depend_on(Key::Relay(socket.front));
        self.observations.relays.get(&socket)
    }

    pub fn is_proxy_port(&mut self, port: u16) -> bool {
        self.depend_on(Key::ProxyPort(port));
        self.observations.proxy.sockets.values().any(|bound| *bound == Ok(port))
    }

    /// Connections come and go too often to rerun a job, so its own deadline must do that.
    pub fn proxy_connections(&self) -> &'a BTreeSet<Front> {
        &self.observations.proxy.connected
    }

    pub fn machine_addresses(&mut self) -> &'a [IpAddr] {
        self.depend_on(Key::MachineAddresses);
        &self.observations.machine
    }
}
