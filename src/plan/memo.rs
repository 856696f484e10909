//! Remembers what each job has read, so that a changed key reruns its readers and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::deadlines::Deadlines;
use crate::model::gateway::{ApiKind, Meta};
use crate::model::{
    Cadence, DataSource, Front, ObjectName, OrdMap, OrdSet, Probe, assign, fingerprint,
};

/// One unit of planning in a cluster. Jobs run in this order, so a job runs after the jobs whose results it reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// The nodes' health checks, which all other jobs depend on.
    Nodes,
    /// An Ingress's annotations and certificates.
    Ingress(ObjectName),
    Service(ObjectName),
    Upstream(Arc<UpstreamKey>),
    /// The rules and the certificate of one host of the Ingresses. A wildcard sorts before its hosts.
    IngressHost(Arc<str>),
    /// The balancer that the Ingresses share.
    IngressBalancer,
    IngressStatus(ObjectName),
    /// One route on one Gateway.
    Route(Arc<(ObjectName, RouteKey)>),
    Gateway(ObjectName),
    RouteStatus(RouteKey),
    /// The writes for classes and policies, and for what deleted Gateways have left.
    GatewayApi,
    PrivateFrontends,
}

/// Something that a job can read. A job's own object is no key, because a change to it schedules the job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Service(ObjectName),
    /// Which Services a namespace has, as long as they are few enough to look for a typo among them.
    ServiceNames(Arc<str>),
    /// All slices of this Service.
    Slices(ObjectName),
    DataSource(DataSource),
    /// A namespace's labels, and whether it is being deleted.
    Namespace(Arc<str>),
    /// All ReferenceGrants of a namespace.
    Grants(Arc<str>),
    /// All BackendTLSPolicies of a namespace.
    Policies(Arc<str>),
    GatewayClass(Arc<str>),
    /// All ListenerSets that name this Gateway.
    ListenerSets(ObjectName),
    /// Which Gateways and ListenerSets there are, and whose each Gateway is.
    Parents,
    Probe(Probe),
    /// Whether the proxy has a way to the private frontend that has this port.
    Slot(u16),
    DnsName(Arc<str>),
    /// One socket of the proxy, by its fingerprint.
    ProxySocket(u64),
    /// Whether some socket of the proxy has this port.
    ProxyPort(u16),
    /// The sockets of the relay for this front.
    Relay(Front),
    MachineAddresses,
    /// Whether some balancer has this address.
    Allocated(IpAddr),
    Upstream(Arc<UpstreamKey>),
    /// The private frontend that has this port.
    Lease(u16),
    /// Whether this wildcard has a certificate.
    Wildcard(Arc<str>),
    /// Which Ingresses have a host under this wildcard.
    Subdomains(Arc<str>),
    /// Which Ingresses have this host.
    HostMembers(Arc<str>),
    /// What they have made of it.
    HostRules(Arc<str>),
}

/// What an upstream's endpoints are found by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum UpstreamHost {
    Service(ObjectName),
    /// A name or an address outside the cluster.
    External(Arc<str>),
}

/// A TCP port of a host, and how the proxy speaks to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UpstreamKey {
    pub host: UpstreamHost,
    pub port: u16,
    pub is_http2: bool,
    /// The ID of the settings for TLS.
    pub tls: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteKey {
    pub name: ObjectName,
    pub kind: ApiKind,
}

impl RouteKey {
    pub fn of(route: &Meta) -> Self {
        Self { name: route.name.clone(), kind: route.kind }
    }
}

/// What one run of a job has read.
#[derive(Default)]
pub struct Dependencies {
    pub keys: Vec<Key>,
    pub probes: Vec<(Probe, Cadence)>,
    /// When the passing of time alone changes the job's result.
    pub deadline: Option<Instant>,
    /// A Secret or a ConfigMap that it needs has not been fetched yet.
    pub awaits_secrets: bool,
    /// The job reads its own last result and has changed it, so it runs again in the next round.
    pub is_unsettled: bool,
    /// The job has no result any more, so nothing is to run it again.
    pub is_retired: bool,
}

/// The inputs that exist only while some job reads them. The daemon starts and stops their tasks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscriptions {
    pub probes: OrdMap<Probe, Cadence>,
    pub dns_names: OrdSet<Arc<str>>,
    pub data_sources: OrdSet<DataSource>,
}

#[derive(Clone, Default)]
pub struct Memo {
    /// Each job that has a result, with the keys that it was made from in sorted order.
    keys: BTreeMap<Job, Box<[Key]>>,
    /// The same pairs the other way round, with each key as its fingerprint to save memory.
    readers: BTreeSet<(u64, Job)>,
    deadlines: Deadlines<Job>,
    scheduled: BTreeSet<Job>,
    next_round: BTreeSet<Job>,
    /// Keys that have lost a reader, and may have none left.
    dropped: Vec<Key>,
    /// The Services, Ingresses, Gateways and routes that have been planned since they were last counted.
    planned: BTreeSet<Job>,
    pub subscriptions: Subscriptions,
}

/// Yields the jobs that have read the key.
fn readers_of<'a>(
    readers: &'a BTreeSet<(u64, Job)>,
    key: &Key,
) -> impl Iterator<Item = &'a Job> + use<'a> {
    let key = fingerprint(key);
    let from_first = readers.range((key, Job::Nodes)..);
    from_first.take_while(move |(read, _)| *read == key).map(|(_, job)| job)
}

impl Memo {
    /// Replaces what the job depends on.
    pub fn record(&mut self, job: Job, dependencies: Dependencies) {
        let Dependencies { mut keys, probes, deadline, is_unsettled, is_retired, .. } =
            dependencies;
        if is_retired {
            return self.forget(&job);
        }
        if is_unsettled {
            self.next_round.insert(job.clone());
        }
        if matches!(job, Job::Service(_) | Job::IngressStatus(_) | Job::Route(_) | Job::Gateway(_))
        {
            self.planned.insert(job.clone());
        }
        for (probe, cadence) in probes {
            assign(&mut self.subscriptions.probes, &probe, Some(cadence));
        }
        self.deadlines.set(&job, deadline);
        keys.sort();
        keys.dedup();
        let old = self.keys.insert(job.clone(), keys.as_slice().into()).unwrap_or_default();
        for key in old.iter().filter(|key| keys.binary_search(key).is_err()) {
            self.readers.remove(&(fingerprint(key), job.clone()));
            self.dropped.push(key.clone());
        }
        for key in keys.into_iter().filter(|key| old.binary_search(key).is_err()) {
            self.readers.insert((fingerprint(&key), job.clone()));
            match key {
                Key::DnsName(name) => drop(self.subscriptions.dns_names.insert(name)),
                Key::DataSource(name) => drop(self.subscriptions.data_sources.insert(name)),
                _ => {}
            }
        }
    }

    /// Drops a job that has no result any more.
    pub fn forget(&mut self, job: &Job) {
        self.deadlines.set(job, None);
        for key in self.keys.remove(job).unwrap_or_default() {
            self.readers.remove(&(fingerprint(&key), job.clone()));
            self.dropped.push(key);
        }
    }

    pub fn take_planned_count(&mut self) -> usize {
        std::mem::take(&mut self.planned).len()
    }

    pub fn is_read(&self, key: &Key) -> bool {
        readers_of(&self.readers, key).next().is_some()
    }

    /// Schedules each job that has read the key.
    pub fn invalidate(&mut self, key: &Key) {
        self.scheduled.extend(readers_of(&self.readers, key).cloned());
    }

    pub fn schedule(&mut self, job: Job) {
        self.scheduled.insert(job);
    }

    /// Schedules each job that has a result.
    pub fn schedule_all(&mut self) {
        self.scheduled.extend(self.keys.keys().cloned());
    }

    pub fn schedule_due(&mut self, now: Instant) {
        self.scheduled.extend(std::iter::from_fn(|| self.deadlines.pop_due(now)));
    }

    /// Returns whether the round has anything to do.
    pub fn begin_round(&mut self) -> bool {
        self.scheduled.append(&mut self.next_round);
        !self.scheduled.is_empty()
    }

    pub fn scheduled(&self) -> &BTreeSet<Job> {
        &self.scheduled
    }

    /// Takes the first scheduled job, if `is_wanted` accepts it.
    pub fn pop_if(&mut self, is_wanted: impl Fn(&Job) -> bool) -> Option<Job> {
        self.scheduled.first().filter(|job| is_wanted(job))?;
        self.scheduled.pop_first()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next()
    }

    /// Returns a key that has lost its last reader, and ends any subscription to it.
    pub fn pop_unread(&mut self) -> Option<Key> {
        loop {
            let key = self.dropped.pop()?;
            if self.is_read(&key) {
                continue;
            }
            match &key {
                Key::Probe(probe) => drop(self.subscriptions.probes.remove(probe)),
                Key::DnsName(name) => drop(self.subscriptions.dns_names.remove(name)),
                Key::DataSource(name) => drop(self.subscriptions.data_sources.remove(name)),
                _ => {}
            }
            return Some(key);
        }
    }
}
