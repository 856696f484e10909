//! Windows, whose Name Resolution Policy Table sends the names below a suffix to a server.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::model::HostName;
use crate::model::text::join;
use crate::os;

const REMOVE_RULES: &str =
    "Get-DnsClientNrptRule | Where-Object Comment -eq kindlb | Remove-DnsClientNrptRule -Force";

#[derive(Default)]
pub struct SystemResolver {}

impl SystemResolver {
    pub async fn route(&mut self, parents: &BTreeSet<HostName>, server: SocketAddr) -> Result<()> {
        if parents.is_empty() {
            return Self::clear().await;
        }
        ensure!(server.port() == 53, "another program has port 53, and Windows asks no other");
        os::replace_file(&marker(), b"", 0o644)?;
        // A host has only letters, digits, hyphens and dots, so it cannot end its quotes.
        let suffixes = join(parents.iter().map(|parent| format!("'.{parent}'")), ",");
        let address = server.ip();
        let add = format!("Add-DnsClientNrptRule -Namespace {suffixes} -NameServers {address}");
        powershell(format!("{REMOVE_RULES}; {add} -Comment kindlb")).await
    }

    pub async fn clear() -> Result<()> {
        if marker().exists() {
            powershell(REMOVE_RULES.to_owned()).await?;
        }
        os::remove_file(&marker())
    }
}

/// This file exists while there may be a rule, because PowerShell takes a second to tell.
fn marker() -> PathBuf {
    os::hosts_file().with_file_name("kindlb-nrpt")
}

async fn powershell(script: String) -> Result<()> {
    let mut command = Command::new(os::in_system32(r"WindowsPowerShell\v1.0\powershell.exe"));
    let script = format!("$ErrorActionPreference = 'Stop'; {script}; Clear-DnsClientCache");
    command.args(["-NoProfile", "-NonInteractive", "-Command", &script]);
    tokio::task::spawn_blocking(move || os::run(&mut command).map(drop)).await?
}
