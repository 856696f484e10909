//! Connects to the engine, and finds out what kind it is.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Result, anyhow, ensure};
use bollard::Docker;
use itertools::Itertools;
use tokio_util::task::TaskTracker;

use super::candidates::candidates;
use super::convert::state;
use super::inventory::CLUSTER_LABEL;
use super::{Engine, QUICK};
use crate::error::{describe, failure};
use crate::model::text::join;
use crate::model::{ContainerState, EngineInfo, Failure, OwnContainer, Placement, System};
use crate::os;
use crate::task::within;

/// Docker Desktop takes up to 10 s to leave Resource Saver, at whichever request needs its VM.
const WAKING: Duration = Duration::from_secs(15);

impl Engine {
    /// Of several live engines, takes the first on which kind nodes run.
    pub async fn discover() -> Result<Self> {
        let addresses = candidates()?;
        let attempts = futures::future::join_all(addresses.iter().map(|address| async move {
            let engine =
                Self::connect(address).await.map_err(|error| unreachable(address, error))?;
            let nodes = engine.containers_labelled(CLUSTER_LABEL, WAKING).await?;
            let has_nodes = nodes.iter().any(|node| state(node) == ContainerState::Running);
            Ok((engine, has_nodes))
        }));
        let (live, errors): (Vec<_>, Vec<anyhow::Error>) =
            attempts.await.into_iter().partition_result();
        if let Some((engine, _)) = live.into_iter().min_by_key(|(_, has_nodes)| !has_nodes) {
            return Ok(engine);
        }
        // A socket that exists and refuses us says more than one that is not there.
        let telling =
            errors.into_iter().find(|error| addresses.len() == 1 || !error.is::<NoSocket>());
        Err(telling.unwrap_or_else(|| {
            failure(
                format!("found no container engine at {}", join(&addresses, ", ")),
                System::THIS.start_engine(),
            )
        }))
    }

    pub(super) async fn connect(address: &str) -> Result<Self> {
        let docker = client(address)?;
        let version = within(WAKING, docker.version()).await?;
        let is_podman =
            version.components.iter().flatten().any(|component| component.name.contains("Podman"));
        let brand = if is_podman { "Podman" } else { "Docker" };
        let product = format!("{brand} {}", version.version.unwrap_or_default());
        // Both only refine messages and predictions, so an engine may fail to give them.
        let info = within(QUICK, docker.info()).await.unwrap_or_default();
        let rootless =
            info.security_options.iter().flatten().any(|option| option.contains("name=rootless"));
        let own_container = own_container(&docker).await;
        let name = info.name.unwrap_or_default();
        // On Linux that name may as well be this machine's own.
        let in_lima = (name.starts_with("colima") || name.starts_with("lima"))
            && (!os::CAN_SHARE_KERNEL || own_container.is_some());
        let placement = if in_lima {
            Placement::Isolated("a Lima VM")
        } else {
            placement(&info.operating_system.unwrap_or_default(), &name, rootless)
        };
        let info = EngineInfo { address: address.to_owned(), product, placement, own_container };
        Ok(Self { docker, info: Arc::new(info), starts: TaskTracker::new() })
    }
}

fn client(address: &str) -> Result<Docker> {
    // Every call has a deadline of its own, and streams must have none.
    const NO_TIMEOUT: Duration = Duration::from_secs(86_400);
    ensure!(
        matches!(address.split_once("://"), Some(("unix" | "npipe" | "tcp" | "http" | "https", _))),
        "only unix://, npipe:// and tcp:// are supported; `ssh -L` can forward a remote socket"
    );
    // This constructor names no version of the API, which an older engine would refuse.
    Ok(Docker::connect_with_host(address)?.with_timeout(NO_TIMEOUT))
}

#[derive(Debug, thiserror::Error)]
#[error("no such socket")]
struct NoSocket;

fn unreachable(address: &str, error: anyhow::Error) -> anyhow::Error {
    let socket = address.strip_prefix("unix://").map(Path::new);
    let kind =
        (error.chain().find_map(|cause| cause.downcast_ref::<io::Error>().map(io::Error::kind)))
            .or_else(|| socket?.metadata().err().map(|error| error.kind()));
    let what = |cause: &str| format!("cannot reach the container engine at {address}: {cause}");
    let is_down = |cause: &str| Failure::new(what(cause), System::THIS.start_engine());
    match kind {
        Some(io::ErrorKind::PermissionDenied) => {
            failure(what("permission denied"), System::THIS.join_engine())
        }
        Some(io::ErrorKind::NotFound) => anyhow!(NoSocket).context(is_down("no such socket")),
        Some(io::ErrorKind::ConnectionRefused) => is_down("connection refused").into(),
        _ => is_down(&describe(&error)).into(),
    }
}

fn placement(system: &str, name: &str, rootless: bool) -> Placement {
    if system.starts_with("Docker Desktop") || name.contains("docker-desktop") {
        Placement::Isolated("Docker Desktop")
    } else if system == "OrbStack" {
        Placement::RoutedVm
    } else if system.contains("Rancher Desktop") || name.contains("rancher-desktop") {
        Placement::Isolated("Rancher Desktop")
    } else if rootless {
        Placement::ROOTLESS
    } else {
        Placement::Unknown
    }
}

/// Engines mount `/etc/hostname` from a folder named after the container. Asking the engine about
/// that name tells a container of its own from, say, a CI job that runs the engine inside itself.
async fn own_container(docker: &Docker) -> Option<OwnContainer> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
    let is_id = |part: &&str| part.len() == 64 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let id = mounts
        .lines()
        .filter(|line| line.contains(" /etc/hostname "))
        .find_map(|line| line.split('/').find(is_id))?;
    let networks =
        within(QUICK, docker.inspect_container(id, None)).await.ok()?.network_settings?.networks?;
    Some(OwnContainer { shares_host_network: networks.keys().eq(["host"]) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_is_placed_by_what_it_says_of_itself() {
        for (system, name, rootless, expected) in [
            ("Docker Desktop", "laptop", false, Placement::Isolated("Docker Desktop")),
            ("Alpine Linux", "docker-desktop", false, Placement::Isolated("Docker Desktop")),
            ("OrbStack", "orbstack", false, Placement::RoutedVm),
            ("Alpine Linux", "lima-rancher-desktop", false, Placement::Isolated("Rancher Desktop")),
            ("Ubuntu 24.04", "runner", true, Placement::Isolated("a rootless engine")),
            ("Ubuntu 24.04", "runner", false, Placement::Unknown),
        ] {
            assert_eq!(placement(system, name, rootless), expected, "{system}, {name}");
        }
    }
}
