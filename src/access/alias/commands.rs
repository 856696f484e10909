//! Aliases on macOS and Windows, through the system's own command.
//!
//! Neither system can label an address, so a file lists our aliases, one per line. This is a stored format.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::model::Family;
use crate::os;
pub use crate::os::is_elevated as is_permitted;
use crate::task::within;

pub const INTERFACE: &str = if cfg!(windows) { "the loopback interface" } else { "lo0" };
/// The name of the Windows loopback interface is translated; its index is not.
const WINDOWS_INDEX: &str = "1";

pub struct Loopback {
    ledger: PathBuf,
}

impl Loopback {
    pub fn open() -> Result<Self> {
        Ok(Self { ledger: os::state_folder()?.join("aliases") })
    }

    pub async fn ours(&self) -> Result<BTreeSet<IpAddr>> {
        match fs::read_to_string(&self.ledger) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
            text => Ok(text?.lines().filter_map(|line| line.parse().ok()).collect()),
        }
    }

    pub async fn add(&self, address: IpAddr) -> Result<()> {
        // Record the alias first, so that a crash cannot leave an untracked one.
        self.record(|ledger| ledger.insert(address)).await?;
        run(adding(address)).await
    }

    pub async fn remove(&self, address: IpAddr) -> Result<()> {
        let is_alias =
            |entry: &os::LocalAddress| entry.address == address && entry.network == address.into();
        if os::local_addresses()?.iter().any(is_alias) {
            run(removing(address)).await?;
        }
        self.record(|ledger| ledger.remove(&address)).await
    }

    async fn record(&self, edit: impl FnOnce(&mut BTreeSet<IpAddr>) -> bool) -> Result<()> {
        let mut addresses = self.ours().await?;
        if !edit(&mut addresses) {
            return Ok(());
        }
        let draft = self.ledger.with_extension("new");
        fs::write(
            &draft,
            addresses.iter().map(|address| format!("{address}\n")).collect::<String>(),
        )
        .and_then(|()| fs::rename(&draft, &self.ledger))
        .with_context(|| format!("cannot write {}", self.ledger.display()))
    }
}

fn adding(address: IpAddr) -> String {
    match (cfg!(windows), Family::of(address)) {
        (true, Family::V4) => format!(
            "interface ipv4 add address {WINDOWS_INDEX} {address} 255.255.255.255 store=active"
        ),
        (true, Family::V6) => {
            format!("interface ipv6 add address {WINDOWS_INDEX} {address}/128 store=active")
        }
        (false, Family::V4) => format!("lo0 inet {address} netmask 255.255.255.255 alias"),
        (false, Family::V6) => format!("lo0 inet6 {address} prefixlen 128 alias"),
    }
}

fn removing(address: IpAddr) -> String {
    let family = Family::of(address);
    if cfg!(windows) {
        format!(
            "interface {} delete address {WINDOWS_INDEX} {address} store=active",
            family.either("ipv4", "ipv6")
        )
    } else {
        format!("lo0 {} {address} -alias", family.either("inet", "inet6"))
    }
}

async fn run(arguments: String) -> Result<()> {
    // The program is run by its full path, because this process is privileged and PATH is the user's.
    let program =
        if cfg!(windows) { os::in_system32("netsh.exe") } else { "/sbin/ifconfig".into() };
    let output = within(
        Duration::from_secs(10),
        Command::new(&program).args(arguments.split(' ')).kill_on_drop(true).output(),
    );
    let output = output.await.with_context(|| format!("cannot run {}", program.display()))?;
    let message =
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned();
    ensure!(
        output.status.success(),
        "`{} {arguments}` failed ({}): {message}",
        program.display(),
        output.status
    );
    Ok(())
}
