//! The commands that start and end a kindlb in the background.

mod enable;
mod launch;
mod restart;
mod resume;
mod start;
mod stop;

use std::time::Duration;

pub use self::enable::{disable, enable, engine_variables};
pub use self::launch::NotStarted;
pub use self::restart::restart;
pub use self::start::start;
pub use self::stop::stop;
use crate::control::Identity;
use crate::model::Report;
use crate::model::text::{join_first, printable};

/// Longer than a launch may take, which the holder of the lock may be waiting for.
const LOCK_DEADLINE: Duration = Duration::from_secs(200);

fn cluster_line(cluster: &str, state: &str) -> String {
    printable(&format!("cluster {cluster}: {state}")) + "\n"
}

/// Says what is served, and what to run next.
fn describe_clusters(report: &Report) -> String {
    let names = join_first(3, report.clusters.iter().map(|cluster| &cluster.name), ", ");
    printable(&match report.clusters.len() {
        0 if report.unserved.is_empty() => {
            "waiting for a cluster; run `kind create cluster`".to_owned()
        }
        0 => "serving no cluster yet; `kindlb status` says why".to_owned(),
        1 => format!("serving the cluster {names}; see `kindlb status`"),
        _ => format!("serving the clusters {names}; see `kindlb status`"),
    }) + "\n"
}

fn describe(state: &str, identity: &Identity) -> String {
    let log = (identity.launch.log.as_ref())
        .map_or("where it was started".to_owned(), |path| path.display().to_string());
    format!("kindlb {state} as pid {}; log: {log}\n", identity.pid)
}
