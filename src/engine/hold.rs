//! Holds back what the engine does to a node, for the moment in which our containers are in its way.
//!
//! The engine locks a container while files are copied out of it. So a copy that is not read delays
//! that container's start or removal. An engine that does not lock is no worse off for it.

use std::time::Duration;

use bollard::query_parameters::DownloadFromContainerOptions;
use futures::StreamExt;
use tokio::time::{sleep, timeout};

use super::{Engine, POLL, SLOW};

/// Docker gives a killed container 10 s to end before it fails the removal.
const LONGEST_REMOVAL_HOLD: Duration = Duration::from_secs(8);

impl Engine {
    /// The hold lasts until the returned value is dropped.
    pub(super) async fn hold(&self, container: &str) -> impl Send + use<> {
        let options = DownloadFromContainerOptions { path: "/usr".to_owned() };
        let mut copy = self.docker.download_from_container(container, Some(options)).boxed();
        timeout(SLOW, copy.next()).await.ok();
        copy
    }

    /// Keeps `kind delete cluster` from returning while our containers are on the network, so that a
    /// `docker network rm` right after it succeeds. They take 70 ms to go for each published port.
    pub(super) async fn hold_until_helpers_have_gone(&self, last_node: &str, network: &str) {
        let has_helpers = async || {
            self.helpers().await.is_ok_and(|all| all.iter().any(|helper| helper.network == network))
        };
        if !has_helpers().await {
            return;
        }
        let holding = async {
            let _hold = self.hold(last_node).await;
            while has_helpers().await {
                sleep(POLL).await;
            }
        };
        timeout(LONGEST_REMOVAL_HOLD, holding).await.ok();
    }
}
