//! Which objects a name means, given the command's flags and kubectl's current context.

use itertools::Itertools;

use super::text::did_you_mean;
use super::{NamePattern, ObjectId, ObjectKind, ObjectName};

/// Where a command looks for names.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// If there are none, every cluster is in scope.
    pub clusters: Vec<String>,
    pub namespace: Option<String>,
    /// This only decides between objects that a name fits equally well.
    pub current: KubeContext,
}

/// A context of the user's kubeconfig.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KubeContext {
    /// This is kind's name for the cluster, or `None` if the cluster is not kind's.
    pub cluster: Option<String>,
    pub namespace: Option<String>,
}

/// An object that a name may mean.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: ObjectId,
    /// An object that kindlb serves comes before one that it does not.
    pub is_served: bool,
    /// Its host names in lower case, including wildcards.
    pub hosts: Vec<String>,
    /// The Services that an Ingress or a Gateway sends requests to.
    pub backends: Vec<ObjectName>,
}

impl Candidate {
    /// Makes a candidate that is served, and has no hosts and no backends.
    pub fn new(id: ObjectId) -> Self {
        Self { id, is_served: true, hosts: Vec::new(), backends: Vec::new() }
    }

    /// Tells how specifically the object serves a host, if it does. Greater is more specific.
    fn fit_for_host(&self, host: &str) -> Option<usize> {
        self.hosts.iter().filter_map(|own| host_fit(own, host, self.id.kind)).max()
    }
}

/// Tells how specifically `own`, a host or a wildcard of an object of this kind, covers `host`.
pub fn host_fit(own: &str, host: &str, kind: ObjectKind) -> Option<usize> {
    if own == host {
        return Some(usize::MAX);
    }
    let suffix = own.strip_prefix('*')?;
    let labels = host.strip_suffix(suffix).filter(|labels| !labels.is_empty())?;
    // An Ingress's wildcard stands for one label, and Gateway API's for any number.
    (kind != ObjectKind::INGRESS || !labels.contains('.')).then_some(suffix.len())
}

/// The objects that a name means.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub objects: Vec<ObjectId>,
    /// This is set if the name is a host. Several objects may share a host, each with its own paths.
    pub host: Option<String>,
}

impl Selection {
    pub fn is_ambiguous(&self) -> bool {
        match self.host {
            Some(_) => !self.objects.iter().map(|id| &id.cluster).all_equal(),
            None => self.objects.len() > 1,
        }
    }
}

/// Keeps only the preferred candidates, unless there are none.
fn prefer(found: &mut Vec<&Candidate>, is_preferred: impl Fn(&Candidate) -> bool) {
    if found.iter().any(|candidate| is_preferred(candidate)) {
        found.retain(|candidate| is_preferred(candidate));
    }
}

impl Scope {
    pub fn has_cluster(&self, cluster: &str) -> bool {
        self.clusters.is_empty() || self.clusters.iter().any(|name| name == cluster)
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        self.has_cluster(&id.cluster)
            && self.namespace.as_ref().is_none_or(|wanted| **wanted == *id.object.namespace)
    }

    /// Returns " in the namespace X" for a message, or else nothing.
    pub fn place(&self) -> String {
        self.namespace.as_ref().map(|name| format!(" in the namespace {name}")).unwrap_or_default()
    }

    /// Returns where a command that waits looks for a name. What it waits for may not exist yet, and
    /// another cluster's namesake must not stand in for it. `clusters` are all that are served.
    pub fn for_waiting<'a>(
        &self,
        pattern: &NamePattern,
        mut clusters: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut scope = self.clone();
        if scope.clusters.is_empty() && !clusters.any(|name| pattern.names_cluster(name)) {
            scope.clusters.extend(self.current.cluster.clone());
        }
        scope
    }

    /// Looks for a Service, a Gateway or an Ingress of that name, then for a route, then for a host.
    pub fn select(&self, pattern: &NamePattern, candidates: &[Candidate]) -> Selection {
        let in_scope = || candidates.iter().filter(|candidate| self.contains(&candidate.id));
        let named = |are_routes: bool| {
            let of_kind = in_scope().filter(|candidate| candidate.id.kind.is_route() == are_routes);
            let found = pattern.select_by(of_kind.collect(), |candidate| candidate.id.clone());
            Some(found).filter(|found: &Vec<&Candidate>| !found.is_empty())
        };
        let (found, host) = match (named(false).or_else(|| named(true)), pattern.host()) {
            (Some(found), _) => (self.narrow_by_name(found), None),
            (None, Some(host)) => (self.narrow_by_host(in_scope().collect(), host), Some(host)),
            (None, None) => (Vec::new(), None),
        };
        let objects = found.into_iter().map(|candidate| candidate.id.clone()).collect();
        Selection { objects, host: host.map(str::to_owned) }
    }

    fn is_in_current_cluster(&self, candidate: &Candidate) -> bool {
        self.current.cluster.as_deref() == Some(&*candidate.id.cluster)
    }

    fn narrow_by_name<'a>(&self, mut found: Vec<&'a Candidate>) -> Vec<&'a Candidate> {
        prefer(&mut found, |candidate| candidate.is_served);
        prefer(&mut found, |candidate| self.is_in_current_cluster(candidate));
        prefer(&mut found, |candidate| {
            self.current.namespace.as_deref() == Some(&*candidate.id.object.namespace)
        });
        let fronts = found.clone();
        prefer(&mut found, |Candidate { id, .. }| {
            let leads_to_it = |front: &&Candidate| {
                front.id.cluster == id.cluster && front.backends.contains(&id.object)
            };
            id.kind != ObjectKind::SERVICE || !fronts.iter().any(leads_to_it)
        });
        found
    }

    fn narrow_by_host<'a>(&self, mut found: Vec<&'a Candidate>, host: &str) -> Vec<&'a Candidate> {
        let best = found.iter().filter_map(|candidate| candidate.fit_for_host(host)).max();
        found.retain(|candidate| best.is_some() && candidate.fit_for_host(host) == best);
        prefer(&mut found, |candidate| self.is_in_current_cluster(candidate));
        let served = found.iter().filter(|candidate| candidate.is_served);
        let serving = Vec::from_iter(served.map(|candidate| candidate.id.cluster.clone()));
        prefer(&mut found, |candidate| serving.contains(&candidate.id.cluster));
        // A Gateway has the hosts of all its routes.
        if found.iter().any(|candidate| candidate.id.kind.is_route()) {
            found.retain(|candidate| candidate.id.kind != ObjectKind::GATEWAY);
        }
        found
    }

    /// Returns "; did you mean X?" for a name that fits nothing, or else nothing.
    pub fn did_you_mean(&self, pattern: &NamePattern, candidates: &[Candidate]) -> String {
        // The name may be right, and its kind, its namespace or its cluster wrong.
        let typed = pattern.to_string();
        let name = typed.rsplit('/').next().unwrap_or_default();
        let has_name =
            |own: &&Candidate| *own.id.object.name == *name || own.hosts.contains(&typed);
        if let Some(Candidate { id, .. }) = candidates.iter().find(has_name) {
            return format!("; did you mean {id}?");
        }
        let in_scope = candidates.iter().filter(|candidate| self.contains(&candidate.id));
        let spellings = in_scope.flat_map(|Candidate { id, hosts, .. }| {
            let (kind, ObjectName { namespace, name }) = (id.kind.prefix(), &id.object);
            let names = [
                name.to_string(),
                format!("{namespace}/{name}"),
                format!("{kind}/{name}"),
                format!("{kind}/{namespace}/{name}"),
                format!("{}/{namespace}/{name}", id.cluster),
                id.to_string(),
            ];
            names.into_iter().chain(hosts.iter().cloned())
        });
        did_you_mean(&typed, spellings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text::join;

    /// Each has its name, its hosts and its backends.
    const OBJECTS: [(&str, &[&str], &[&str]); 12] = [
        ("svc/a/default/web", &["web.default.a.test"], &[]),
        ("svc/b/default/web", &[], &[]),
        ("svc/a/blue/db", &[], &[]),
        ("svc/a/green/db", &[], &[]),
        ("svc/a/default/shop", &[], &[]),
        ("ingress/a/default/shop", &["shop.test"], &["shop"]),
        ("ingress/a/blue/cart", &["shop.test", "*.apps.test"], &["other"]),
        ("svc/a/blue/cart", &[], &[]),
        ("gateway/a/default/edge", &["api.test"], &[]),
        ("httproute/a/default/api", &["api.test", "*.test"], &[]),
        ("httproute/a/default/db", &[], &[]),
        ("ingress/b/default/store", &["shop.test"], &[]),
    ];

    fn candidates() -> Vec<Candidate> {
        let candidate = |(name, hosts, backends): (&str, &[&str], &[&str])| {
            let parts: Vec<&str> = name.split('/').collect();
            let kind = ObjectKind::named(parts[0]).unwrap();
            Candidate {
                hosts: hosts.iter().map(|host| (*host).to_owned()).collect(),
                backends: backends.iter().map(|name| ObjectName::new(parts[2], name)).collect(),
                ..Candidate::new(ObjectId::new(
                    kind,
                    parts[1],
                    &ObjectName::new(parts[2], parts[3]),
                ))
            }
        };
        OBJECTS.map(candidate).into()
    }

    fn current(cluster: &str, namespace: &str) -> Scope {
        let current =
            KubeContext { cluster: Some(cluster.into()), namespace: Some(namespace.into()) };
        Scope { current, ..Scope::default() }
    }

    #[test]
    fn each_name_finds_what_it_means() {
        let anywhere = Scope::default;
        let in_blue = Scope { namespace: Some("blue".into()), ..current("a", "green") };
        let in_b = Scope { clusters: vec!["b".into()], ..current("a", "default") };
        for (scope, name, expected, is_ambiguous) in [
            (anywhere(), "web", "svc/a/default/web svc/b/default/web", true),
            (current("b", "default"), "web", "svc/b/default/web", false),
            (in_b, "web", "svc/b/default/web", false),
            (current("b", "green"), "db", "svc/a/green/db", false),
            (in_blue, "db", "svc/a/blue/db", false),
            (anywhere(), "shop", "ingress/a/default/shop", false),
            (anywhere(), "svc/shop", "svc/a/default/shop", false),
            (anywhere(), "cart", "ingress/a/blue/cart svc/a/blue/cart", true),
            (anywhere(), "api", "httproute/a/default/api", false),
            (anywhere(), "HTTPRoutes/db", "httproute/a/default/db", false),
            (anywhere(), "grpcroute/db", "", false),
            (anywhere(), "Web.default.a.test.", "svc/a/default/web", false),
            (anywhere(), "api.test", "httproute/a/default/api", false),
            (anywhere(), "one.apps.test", "ingress/a/blue/cart", false),
            (anywhere(), "one.two.apps.test", "httproute/a/default/api", false),
            (
                current("a", "blue"),
                "shop.test",
                "ingress/a/default/shop ingress/a/blue/cart",
                false,
            ),
            (anywhere(), "shop.example", "", false),
        ] {
            let found = scope.select(&name.parse().unwrap(), &candidates());
            let found = (join(&found.objects, " "), found.is_ambiguous());
            assert_eq!(found, (expected.to_owned(), is_ambiguous), "{name}");
        }
        assert!(anywhere().select(&"shop.test".parse().unwrap(), &candidates()).is_ambiguous());
    }

    #[test]
    fn a_name_that_fits_nothing_gets_a_suggestion() {
        for (name, expected) in [
            ("wbe", "; did you mean web?"),
            ("shop.tset", "; did you mean shop.test?"),
            ("httproute/aip", "; did you mean httproute/api?"),
            ("ingress/edge", "; did you mean gateway/a/default/edge?"),
            ("elsewhere", ""),
        ] {
            let suggestion = Scope::default().did_you_mean(&name.parse().unwrap(), &candidates());
            assert_eq!(suggestion, expected, "{name}");
        }
    }
}
