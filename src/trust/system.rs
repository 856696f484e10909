//! The operating system's trust store, which curl and most languages use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::store::TrustStore;
use crate::authority::Root;
use crate::error::failure;
use crate::model::System;
use crate::os;

/// Each distribution's folder for local authorities, and the command that takes up a change there.
const DISTRIBUTIONS: [(&str, &str); 4] = [
    // Without `--fresh`, Debian's leaves links to a certificate that has gone.
    ("/usr/local/share/ca-certificates", "update-ca-certificates --fresh"),
    ("/etc/pki/ca-trust/source/anchors", "update-ca-trust extract"),
    ("/etc/ca-certificates/trust-source/anchors", "update-ca-trust extract"),
    ("/etc/pki/trust/anchors", "update-ca-certificates --fresh"),
];
const KEYCHAIN: &str = "/Library/Keychains/System.keychain";

#[derive(derive_more::Display)]
pub enum SystemStore {
    #[display("the system's store, {}", file.display())]
    Linux { file: PathBuf, update: &'static str },
    #[display("the system's store")]
    UnknownLinux,
    #[display("the System keychain")]
    MacOs,
    #[display("this machine's Trusted Root Certification Authorities")]
    Windows,
}

impl SystemStore {
    pub fn find() -> Self {
        match System::THIS {
            System::Linux => {
                let found =
                    DISTRIBUTIONS.into_iter().find(|(folder, _)| Path::new(folder).is_dir());
                found.map_or(Self::UnknownLinux, |(folder, update)| Self::Linux {
                    file: Path::new(folder).join("kindlb.crt"),
                    update,
                })
            }
            System::MacOs => Self::MacOs,
            System::Windows => Self::Windows,
        }
    }

    /// This file exists while the authority is trusted. Outside Linux it is kindlb's own record.
    fn file(&self) -> Result<PathBuf> {
        match self {
            Self::Linux { file, .. } => Ok(file.clone()),
            _ => Ok(os::system_data_folder()?.join("trusted.crt")),
        }
    }

    fn check_possible(&self) -> Result<()> {
        ensure!(
            !matches!(self, Self::UnknownLinux),
            failure(
                "there is none of the folders that Debian, Fedora, Arch and SUSE have for it",
                "install the package ca-certificates, or add what `kindlb ca` prints in this system's own way",
            )
        );
        ensure!(os::is_elevated(), failure(format!("that needs {}", os::PRIVILEGE), os::ELEVATE));
        Ok(())
    }

    /// Outside Linux one program changes the store. PATH is the user's, so it is not searched.
    fn program(&self) -> Command {
        if matches!(self, Self::MacOs) {
            return Command::new("/usr/bin/security");
        }
        Command::new(os::in_system32("certutil.exe"))
    }

    fn register(&self, file: &Path) -> Result<String> {
        match self {
            Self::Linux { update, .. } => run_line(update),
            Self::UnknownLinux => Ok(String::new()),
            Self::MacOs => {
                let flags =
                    ["add-trusted-cert", "-d", "-r", "trustRoot", "-p", "ssl", "-k", KEYCHAIN];
                os::run(self.program().args(flags).arg(file))
            }
            Self::Windows => os::run(self.program().args(["-addstore", "-f", "Root"]).arg(file)),
        }
    }
}

impl TrustStore for SystemStore {
    fn trusted(&self) -> Result<Option<String>> {
        let file = self.file()?;
        Ok(file.exists().then(|| fs::read_to_string(file)).transpose()?)
    }

    fn add(&self, root: &Root) -> Result<()> {
        self.check_possible()?;
        let file = self.file()?;
        os::replace_file(&file, root.pem.as_bytes(), 0o644)?;
        self.register(&file).map(drop).inspect_err(|_| drop(os::remove_file(&file)))
    }

    fn remove(&self) -> Result<()> {
        self.check_possible()?;
        let file = self.file()?;
        if let Self::Linux { update, .. } = self {
            return os::remove_file(&file).and_then(|()| run_line(update)).map(drop);
        }
        let name = &*Root::read(&fs::read_to_string(&file)?)?.name;
        let (mut find, mut delete) = (self.program(), self.program());
        if matches!(self, Self::MacOs) {
            find.args(["find-certificate", "-c", name, KEYCHAIN]);
            delete.args(["delete-certificate", "-t", "-c", name, KEYCHAIN]);
        } else {
            find.args(["-store", "Root", name]);
            delete.args(["-delstore", "Root", name]);
        }
        // The user may have deleted it already.
        if find.output()?.status.success() {
            os::run(&mut delete)?;
        }
        os::remove_file(&file)
    }

    fn refresh(&self) -> Result<()> {
        let file = self.file()?;
        if os::is_elevated() && (file.exists() || matches!(self, Self::Linux { .. })) {
            self.register(&file)?;
        }
        Ok(())
    }
}

/// Root's PATH lacks /usr/sbin after a plain `su`, and may be the user's after `sudo -E`.
fn run_line(line: &str) -> Result<String> {
    let words = Vec::from_iter(line.split(' '));
    os::run(Command::new(words[0]).args(&words[1..]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"))
}
