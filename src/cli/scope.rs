//! The flags with which every command that takes a NAME says where to look.

use clap::Args;

use crate::cluster::read_context;
use crate::model::Scope;

pub const NAME_HELP: &str = "A name, NAMESPACE/NAME, KIND/NAME such as httproute/shop, or a host";

#[derive(Clone, Debug, Default, Args)]
pub struct ScopeFlags {
    #[command(flatten)]
    pub kubectl: KubectlFlags,
    /// Only this kind cluster; may be repeated
    #[arg(long, env = "KINDLB_CLUSTER", value_name = "NAME", value_delimiter = ',', value_parser = cluster_name)]
    pub cluster: Vec<String>,
}

// A command that has a `--cluster` of its own flattens only these.
#[derive(Clone, Debug, Default, Args)]
pub struct KubectlFlags {
    /// Only this namespace
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    /// Only the cluster of this context, such as kind-dev
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    pub context: Option<String>,
    /// This is the default, and is accepted because kubectl users type it.
    #[arg(short = 'A', long, hide = true, conflicts_with = "namespace")]
    pub all_namespaces: bool,
}

impl ScopeFlags {
    /// Reads the user's kubeconfig.
    pub fn scope(&self) -> Scope {
        self.kubectl.scope(self.cluster.clone())
    }
}

impl KubectlFlags {
    /// Reads the user's kubeconfig. `--context` replaces `clusters`, which may come from a variable.
    pub fn scope(&self, clusters: Vec<String>) -> Scope {
        let current = read_context(self.context.as_deref()).unwrap_or_default();
        let clusters = match (&self.context, &current.cluster) {
            (None, _) => clusters,
            (Some(_), Some(cluster)) => vec![cluster.clone()],
            (Some(name), None) => vec![name.strip_prefix("kind-").unwrap_or(name).to_owned()],
        };
        Scope { clusters, namespace: self.namespace.clone(), current }
    }
}

/// Rejects an empty name: an unset shell variable must not make one job's `stop` end everybody's daemon.
pub fn cluster_name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("expected the name of a cluster, as `kind get clusters` prints it"),
        name => Ok(name.to_owned()),
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("expected the name of a namespace"),
        name => Ok(name.to_ascii_lowercase()),
    }
}
