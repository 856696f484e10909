//! The hops of each cluster.

use std::collections::BTreeMap;

use super::{Diagnosis, Finding};
use crate::daemon::Survey;
use crate::model::Objects;

pub type Clusters<'a> = BTreeMap<&'a str, Objects>;

/// Checks each API server, and returns the clusters that are served and can be read.
pub fn walk<'a>(diagnosis: &mut Diagnosis, survey: &'a Survey) -> Option<Clusters<'a>> {
    if let Some(mismatch) = survey.options.clusters.mismatch(&survey.inventory) {
        diagnosis.note("api-server", "", Finding::failed(mismatch.what, mismatch.help))?;
    }
    if survey.readers.is_empty() {
        let none = Finding::failed(
            "there is no kind cluster on this engine",
            "create one with `kind create cluster`",
        );
        diagnosis.note("api-server", "", none)?;
    }
    let mut readable = Clusters::new();
    for (cluster, reader) in &survey.readers {
        if let Some(reason) = survey.report().and_then(|report| report.why_unserved(cluster)) {
            let help = format!("add it with `kindlb start --cluster {cluster}`");
            let finding = Finding::failed(format!("it is not served: {reason}"), help);
            diagnosis.note("daemon", cluster, finding);
            continue;
        }
        let error = reader.state().error;
        let Some(objects) = reader.store.objects() else {
            let help = format!(
                "start its nodes with `docker start` or `docker unpause`, or delete it with `kind delete cluster --name {cluster}`"
            );
            let cause = error.as_deref().unwrap_or("it does not answer");
            diagnosis.note("api-server", cluster, Finding::failed(cause, help));
            continue;
        };
        diagnosis.note("api-server", cluster, Finding::ok("it answers"));
        let report = survey.report().and_then(|report| report.cluster(cluster));
        for warning in report.iter().flat_map(|report| &report.warnings) {
            let (what, help) = warning.rsplit_once("; ").unwrap_or((warning, "see `kindlb logs`"));
            diagnosis.note("gateway", cluster, Finding::failed(what, help));
        }
        readable.insert(cluster.as_str(), objects);
    }
    Some(readable)
}
