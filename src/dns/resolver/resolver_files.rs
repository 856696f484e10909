//! macOS, which takes each file in /etc/resolver for a domain with a server of its own.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::model::HostName;
use crate::os;

const FOLDER: &str = "/etc/resolver";
/// A file may have any name if it says its domain. So ours never takes the place of another's.
const PREFIX: &str = "kindlb.";

#[derive(Default)]
pub struct SystemResolver {}

impl SystemResolver {
    pub async fn route(&mut self, parents: &BTreeSet<HostName>, server: SocketAddr) -> Result<()> {
        let path_of = |parent: &HostName| Path::new(FOLDER).join(format!("{PREFIX}{parent}"));
        remove_all_but(&parents.iter().map(path_of).collect())?;
        for parent in parents {
            let (address, port) = (server.ip(), server.port());
            let text = format!("domain {parent}\nnameserver {address}\nport {port}\n");
            if fs::read_to_string(path_of(parent)).ok().as_ref() != Some(&text) {
                os::replace_file(&path_of(parent), text.as_bytes(), 0o644)?;
            }
        }
        // This empties its cache, which may say that a name does not exist.
        os::run(Command::new("/usr/bin/killall").args(["-HUP", "mDNSResponder"])).map(drop)
    }

    pub async fn clear() -> Result<()> {
        remove_all_but(&BTreeSet::new())
    }
}

fn remove_all_but(wanted: &BTreeSet<PathBuf>) -> Result<()> {
    let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    ours.map(|entry| entry.path())
        .filter(|path| !wanted.contains(path))
        .try_for_each(|path| os::remove_file(&path))
}
