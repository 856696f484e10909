//! Which clusters are served. `start --cluster` and `stop --cluster` change that while kindlb runs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Other releases read this as the list of names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ClusterFilter {
    /// With no name, every cluster is served but Docker Desktop's own.
    pub named: Vec<String>,
    /// These are left out where every cluster is served, until they are deleted or asked for again.
    #[serde(skip)]
    pub released: BTreeSet<String>,
}

impl ClusterFilter {
    pub fn only(named: Vec<String>) -> Self {
        Self { named, released: BTreeSet::new() }
    }

    pub fn names(&self, cluster: &str) -> bool {
        self.named.iter().any(|name| name == cluster)
    }

    pub fn admits(&self, cluster: &str) -> bool {
        self.names(cluster) || (self.named.is_empty() && !self.released.contains(cluster))
    }

    pub fn with(&self, clusters: &[String]) -> Self {
        let mut wider = self.clone();
        for cluster in clusters {
            wider.released.remove(cluster);
            if !wider.admits(cluster) {
                wider.named.push(cluster.clone());
            }
        }
        wider
    }

    /// Returns `None` if that leaves nothing to serve.
    pub fn without(&self, clusters: &[String]) -> Option<Self> {
        let mut rest = self.clone();
        if self.named.is_empty() {
            rest.released.extend(clusters.iter().cloned());
            return Some(rest);
        }
        rest.named.retain(|name| !clusters.contains(name));
        (!rest.named.is_empty()).then_some(rest)
    }

    pub(super) fn flag(&self) -> String {
        format!("`--cluster {}`", self.named.join(","))
    }

    /// Says why one of the [ignored](super::Inventory::ignored) clusters is not served.
    pub fn why_not(&self, cluster: &str) -> String {
        if self.released.contains(cluster) {
            format!("`kindlb stop --cluster {cluster}` has released it")
        } else if self.named.is_empty() {
            format!(
                "Docker Desktop has its own provider for it; name it with `--cluster {cluster}`"
            )
        } else if self.names(&format!("kind-{cluster}")) {
            format!("{} names its context; use `--cluster {cluster}`", self.flag())
        } else {
            format!("kindlb runs with {}", self.flag())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Vec<String> {
        list.split(',').map(str::to_owned).collect()
    }

    #[test]
    fn releasing_the_last_named_cluster_leaves_nothing_and_never_all() {
        let both = ClusterFilter::only(names("a")).with(&names("b,a,b"));
        assert_eq!(serde_json::to_string(&both).unwrap(), r#"["a","b"]"#);
        let last = both.without(&names("a,unknown")).unwrap();
        assert_eq!(["a", "b", "c"].map(|it| last.admits(it)), [false, true, false]);
        assert_eq!(last.without(&names("b")), None);
    }

    #[test]
    fn a_filter_for_every_cluster_is_not_narrowed_by_a_job_that_names_its_own() {
        let all = ClusterFilter::default();
        assert_eq!(all.with(&names("a")), all);
        let rest = all.without(&names("a")).unwrap();
        assert_eq!(["a", "b"].map(|it| rest.admits(it)), [false, true]);
        assert_eq!(rest.with(&names("a")), all);
    }
}
