//! Which objects are checked. Unlike the other commands, `doctor` also knows those that are not served.

use std::collections::{BTreeSet, HashSet};

use super::Finding;
use super::clusters::Clusters;
use crate::daemon::Survey;
use crate::model::text::{did_you_mean, join};
use crate::model::{
    Candidate, IngressBackend, NamePattern, ObjectId, ObjectKind, ObjectName, Objects, Owner,
    Report, Scope, Selection, UnservedReport,
};
use crate::plan::ingress::Server;
use crate::plan::names::automatic_name;

/// The objects to check.
pub struct Chosen {
    pub ids: BTreeSet<ObjectId>,
    /// The user has named them, so it is a failure if nobody serves one.
    pub are_named: bool,
    /// The host by which the user has named them.
    pub host: Option<String>,
}

pub struct Catalog<'a> {
    survey: &'a Survey,
    clusters: &'a Clusters<'a>,
    pub scope: Scope,
    /// What the daemon reports on, and what one would serve.
    served: HashSet<ObjectId>,
    /// What the other commands know. It comes first, so that a name means the same to all.
    reported: Vec<Candidate>,
    /// What the manifests have, which takes no daemon.
    candidates: Vec<Candidate>,
    /// The Services whose type is not LoadBalancer.
    internal: Vec<Candidate>,
}

impl<'a> Catalog<'a> {
    pub fn new(survey: &'a Survey, clusters: &'a Clusters<'a>, scope: Scope) -> Self {
        let planned = survey.plan.clusters.values().flat_map(|cluster| cluster.served.keys());
        let mut served: HashSet<ObjectId> = planned.cloned().map(ObjectId::from).collect();
        if let Some(report) = survey.report() {
            served.extend(report.balancers().map(|(owner, _)| ObjectId::from(owner)));
            served.extend(report.routes.iter().filter_map(|route| route.id()));
        }
        let mut reported = survey.report().map(Report::candidates).unwrap_or_default();
        reported.retain(|candidate| clusters.contains_key(&*candidate.id.cluster));
        let (candidates, internal) = (Vec::new(), Vec::new());
        let mut catalog = Self { survey, clusters, scope, served, reported, candidates, internal };
        for (cluster, objects) in clusters {
            catalog.add_services(cluster, objects);
            catalog.add_proxied(cluster, objects);
        }
        catalog
    }

    fn candidate(&self, id: ObjectId, hosts: impl IntoIterator<Item = String>) -> Candidate {
        let hosts = hosts.into_iter().map(|host| host.to_ascii_lowercase()).collect();
        Candidate { is_served: self.served.contains(&id), hosts, ..Candidate::new(id) }
    }

    fn add_services(&mut self, cluster: &str, objects: &Objects) {
        for (name, service) in &objects.services {
            let owner = Owner::service(cluster, name);
            if !service.is_load_balancer {
                self.internal.push(Candidate::new(owner.into()));
                continue;
            }
            let report = self.survey.report_on(&owner);
            let mut hosts = report.map(|report| report.names.clone()).unwrap_or_default();
            hosts.push(automatic_name(cluster, name));
            // One that is being deleted is no longer planned.
            if self.survey.options.settings.serves(service) {
                self.served.insert(owner.clone().into());
            }
            self.candidates.push(self.candidate(owner.into(), hosts));
        }
    }

    fn add_proxied(&mut self, cluster: &str, objects: &Objects) {
        for (name, ingress) in objects.ingress.all() {
            let id = ObjectId::new(ObjectKind::INGRESS, cluster, name);
            let hosts = objects.declared_hosts(id.kind, name);
            let paths = ingress.rules.iter().flat_map(|rule| &rule.paths);
            let backends = paths.map(|path| &path.backend).chain(&ingress.default_backend);
            let services = backends.filter_map(|backend| match backend {
                IngressBackend::Service { name, .. } => Some(name),
                IngressBackend::Resource(_) => None,
            });
            let backends = services.map(|service| ObjectName::new(&name.namespace, service));
            self.candidates
                .push(Candidate { backends: backends.collect(), ..self.candidate(id, hosts) });
        }
        for name in objects.gateway.gateways.keys() {
            let id = ObjectId::new(ObjectKind::GATEWAY, cluster, name);
            let hosts = objects.declared_hosts(id.kind, name).into_iter();
            self.candidates.push(self.candidate(id, hosts.chain([automatic_name(cluster, name)])));
        }
        for route in objects.gateway.all_routes() {
            let id = ObjectId::new(ObjectKind::Route(route.meta.kind), cluster, &route.meta.name);
            let hosts = objects.declared_hosts(id.kind, &id.object);
            self.candidates.push(self.candidate(id, hosts));
        }
    }

    /// Returns all that is served, and all that nobody else is known to serve.
    pub fn all(&self) -> Chosen {
        let mut ids = BTreeSet::from_iter(self.served.iter().cloned());
        let unserved = self.survey.report().into_iter().flat_map(|report| &report.unserved);
        let orphans = unserved.filter(|object| object.orphaned).filter_map(UnservedReport::owner);
        ids.extend(orphans.map(ObjectId::from));
        for (cluster, objects) in self.clusters {
            let servers = self.survey.options.settings.ingress.servers(&objects.ingress);
            let unclaimed = servers.filter(|(_, server)| !matches!(server, Server::Another(_)));
            ids.extend(
                unclaimed.map(|(name, _)| ObjectId::new(ObjectKind::INGRESS, cluster, name)),
            );
        }
        ids.retain(|id| self.clusters.contains_key(&*id.cluster) && self.scope.contains(id));
        Chosen { ids, are_named: false, host: None }
    }

    pub fn why_empty(&self) -> Finding {
        let place = self.scope.place();
        Finding::skipped(format!("there is no LoadBalancer Service, Gateway or Ingress{place} yet"))
    }

    /// Returns all that the name may mean, with the routes of each Gateway.
    pub fn named(&self, pattern: &NamePattern) -> Result<Chosen, Finding> {
        // An Ingress or a route is often named after its backend, which is then not what is meant.
        let select = |candidates: &Vec<Candidate>| self.scope.select(pattern, candidates);
        let mut found = [&self.reported, &self.candidates, &self.internal].into_iter().map(select);
        let Selection { objects: found, host } =
            found.find(|found| !found.objects.is_empty()).ok_or_else(|| self.missing(pattern))?;
        let mut ids = BTreeSet::from_iter(found.iter().cloned());
        let routes = self.survey.report().into_iter().flat_map(|report| &report.routes);
        let on_found =
            routes.filter(|route| route.parents().any(|own| found.contains(&own.into())));
        ids.extend(on_found.filter_map(|route| route.id()));
        Ok(Chosen { ids, are_named: true, host })
    }

    /// Returns the objects whose manifests have a host, whether or not they are served.
    pub fn with_host(&self, host: &str) -> Vec<ObjectId> {
        let Ok(pattern) = host.parse::<NamePattern>() else { return Vec::new() };
        let found = self.scope.select(&pattern, &self.candidates);
        if found.host.is_some() { found.objects } else { Vec::new() }
    }

    /// Returns "; did you mean X?" for a host that no object has, or else nothing.
    pub fn suggest_host(&self, host: &str) -> String {
        if !self.with_host(host).is_empty() {
            return String::new();
        }
        let hosts = self.candidates.iter().flat_map(|candidate| &candidate.hosts);
        did_you_mean(host, hosts)
    }

    fn missing(&self, pattern: &NamePattern) -> Finding {
        let Survey { inventory, options, readers, .. } = self.survey;
        let what = format!("this Service, Gateway, route or Ingress{}", self.scope.place());
        let detail = match inventory.ignored.first() {
            None => format!("no cluster has {what}"),
            Some(first) => format!(
                "no served cluster has {what}, and {} went unread: {}",
                join(&inventory.ignored, ", "),
                options.clusters.why_not(first)
            ),
        };
        let suggestion = self.scope.did_you_mean(pattern, &self.candidates);
        let list = |cluster| format!("`kubectl --context kind-{cluster} get services -A`");
        let listings = join(readers.keys().map(list), " or ");
        Finding::failed(detail + &suggestion, format!("see `kindlb status`, or {listings}"))
    }
}
