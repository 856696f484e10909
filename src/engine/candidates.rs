//! The addresses at which the docker CLI would look for an engine.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::error::{describe, failure};
use crate::os;

/// The variables by which a user says which engine is meant, and how to reach it.
pub const VARIABLES: [&str; 8] = [
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_TLS_VERIFY",
    "DOCKER_CERT_PATH",
    "CONTAINER_HOST",
    "KIND_EXPERIMENTAL_PROVIDER",
    "SUDO_UID",
];
/// `restart` sets this to the old daemon's engine, which is then tried first without being the only one.
pub const PREFERRED_VARIABLE: &str = "KINDLB_RESTARTED_ON";

/// Returns the engine that the environment names, if it names one.
pub fn chosen() -> Result<Option<String>> {
    let wants_podman = variable("KIND_EXPERIMENTAL_PROVIDER").as_deref() == Some("podman");
    let host = variable("CONTAINER_HOST").filter(|_| wants_podman).or(variable("DOCKER_HOST"));
    match variable("DOCKER_CONTEXT").filter(|name| !wants_podman && name != "default") {
        Some(name) if host.is_none() => {
            let help = "unset DOCKER_CONTEXT, or pick one from `docker context ls`";
            let found = context_host(&docker_config(), &name);
            found.map(Some).map_err(|error| failure(describe(&error), help))
        }
        _ => Ok(host),
    }
}

/// A socket has several names where `/var/run` is a link to `/run`.
pub fn is_same_engine(one: &str, other: &str) -> bool {
    let socket = |address: &str| fs::canonicalize(address.strip_prefix("unix://")?).ok();
    one == other || socket(one).is_some_and(|path| Some(path) == socket(other))
}

/// Returns where to look, best first. An explicit choice is the only candidate.
pub fn candidates() -> Result<Vec<String>> {
    let provider = variable("KIND_EXPERIMENTAL_PROVIDER");
    let (docker, podman) = match provider.as_deref() {
        Some("docker") => (true, false),
        Some("podman") => (false, true),
        Some(other) if other.starts_with("nerdctl") || other == "finch" => {
            return Err(failure(
                format!(
                    "KIND_EXPERIMENTAL_PROVIDER is {other}, which has no engine API for kindlb to use"
                ),
                "create the cluster with Docker or Podman",
            ));
        }
        _ => (true, true),
    };
    if let Some(address) = chosen()? {
        return Ok(vec![address]);
    }
    let (user, config) = (os::invoking_user(), docker_config());

    let mut addresses = Vec::from_iter(variable(PREFERRED_VARIABLE));
    let runtime = [variable("XDG_RUNTIME_DIR").map(PathBuf::from), user.runtime_folder.clone()];
    let runtime: Vec<PathBuf> = runtime.into_iter().flatten().collect();
    let home = |path: &str| user.home.join(path);
    let socket = |path: PathBuf| format!("unix://{}", path.display());
    if docker {
        let current = read_json(&config.join("config.json"))
            .ok()
            .filter(|_| variable("DOCKER_CONTEXT").is_none());
        let current = current.as_ref().and_then(|config| config["currentContext"].as_str());
        addresses.extend(current.and_then(|name| context_host(&config, name).ok()));
        addresses.extend(os::DOCKER_ADDRESSES.iter().map(|address| (*address).to_owned()));
        let desktops = [
            ".docker/run",
            ".docker/desktop",
            ".colima/default",
            ".config/colima/default",
            ".orbstack/run",
            ".rd",
        ];
        let folders = desktops.map(home).into_iter().chain(runtime.clone());
        addresses.extend(folders.map(|folder| socket(folder.join("docker.sock"))));
    }
    if podman {
        addresses.extend(variable("CONTAINER_HOST"));
        addresses.extend(runtime.iter().map(|folder| socket(folder.join("podman/podman.sock"))));
        addresses.extend(os::PODMAN_ADDRESSES.iter().map(|address| (*address).to_owned()));
        addresses.push(socket(home(".local/share/containers/podman/machine/podman.sock")));
        addresses.extend(variable("TMPDIR").map(|folder| {
            socket(Path::new(&folder).join("podman/podman-machine-default-api.sock"))
        }));
        addresses.extend(podman_machines(Path::new("/var/folders")).into_iter().map(socket));
    }
    addresses.retain(|address| cfg!(unix) || !address.starts_with("unix:"));
    Ok(addresses.into_iter().unique().collect())
}

/// Finds the invoking user's Podman machines on a Mac. Their sockets are under that user's
/// `TMPDIR`, which is `ROOT/XX/YYYY/T`, and sudo drops that variable.
fn podman_machines(root: &Path) -> Vec<PathBuf> {
    let children = |folder: PathBuf| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let is_the_users = |folder: &PathBuf| {
        folder.metadata().is_ok_and(|found| os::belongs_to_invoking_user(&found))
    };
    let folders = children(root.to_owned()).flat_map(children).filter(is_the_users);
    let files = folders.flat_map(|folder| children(folder.join("T/podman")));
    files.filter(|path| path.to_string_lossy().ends_with("-api.sock")).sorted().collect()
}

fn context_host(config: &Path, name: &str) -> Result<String> {
    let folder = hex::encode(Sha256::digest(name));
    let meta = read_json(&config.join("contexts/meta").join(folder).join("meta.json"));
    let meta = meta.with_context(|| format!("cannot read the Docker context {name:?}"))?;
    let host = meta["Endpoints"]["docker"]["Host"].as_str();
    Ok(host.context("the Docker context names no host")?.to_owned())
}

fn read_json(path: &Path) -> Result<Value> {
    Ok(serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
}

fn docker_config() -> PathBuf {
    variable("DOCKER_CONFIG")
        .map_or_else(|| os::invoking_user().home.join(".docker"), PathBuf::from)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_podman_machine_is_found_in_the_temporary_folders_of_a_mac() {
        let root = env::temp_dir().join(format!("kindlb-folders-{}", std::process::id()));
        let podman = root.join("9r/x1v3k0_d5bq7c8m2n4p6s8t00000gn/T/podman");
        fs::create_dir_all(&podman).unwrap();
        for name in ["podman-machine-default-api.sock", "podman-machine-default-gvproxy.sock"] {
            fs::write(podman.join(name), "").unwrap();
        }
        let user = os::sudo_user().map(|uid| uid.as_raw());
        std::os::unix::fs::chown(podman.ancestors().nth(2).unwrap(), user, None).unwrap();
        let found = podman_machines(&root);
        fs::remove_dir_all(&root).unwrap();
        assert_eq!(found, [podman.join("podman-machine-default-api.sock")]);
    }
}
