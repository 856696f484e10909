//! The NSS databases in which Chromium and Firefox keep their authorities on Linux. Elsewhere both
//! use the system's store.

use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::store::TrustStore;
use crate::authority::Root;
use crate::error::failure;
use crate::model::System;
use crate::os;

const NICKNAME: &str = "kindlb";
/// Every version of Chromium uses this one if it exists.
const CHROMIUM_DEFAULT: &str = ".pki/nssdb";
/// Databases, under the home folder.
const CHROMIUM: [&str; 7] = [
    CHROMIUM_DEFAULT,
    ".local/share/pki/nssdb",
    "snap/chromium/current/.pki/nssdb",
    "snap/chromium/current/.local/share/pki/nssdb",
    ".var/app/org.chromium.Chromium/.pki/nssdb",
    ".var/app/org.chromium.Chromium/data/pki/nssdb",
    ".var/app/com.google.Chrome/.pki/nssdb",
];
/// Folders of profiles, each of which is a database.
const FIREFOX: [&str; 5] = [
    ".mozilla/firefox",
    ".config/mozilla/firefox",
    "snap/firefox/common/.mozilla/firefox",
    ".var/app/org.mozilla.firefox/.mozilla/firefox",
    ".var/app/org.mozilla.firefox/config/mozilla/firefox",
];

#[derive(derive_more::Display)]
#[display("{browser}'s store, {}", folder.display())]
pub struct Database {
    browser: &'static str,
    folder: PathBuf,
}

impl Database {
    /// Returns those of the user behind sudo. If Chromium has not run yet, its database is among them
    /// all the same, unless there is no certutil to make it.
    pub fn all() -> Vec<Self> {
        if System::THIS != System::Linux {
            return Vec::new();
        }
        let home = os::invoking_user().home;
        let chromium = |folder: &str| Self { browser: "Chromium", folder: home.join(folder) };
        let mut all = Vec::from_iter(CHROMIUM.map(chromium).into_iter().filter(Self::exists));
        let is_native = |own: &Self| CHROMIUM[..2].iter().any(|it| home.join(it) == own.folder);
        if !all.iter().any(is_native) && check_certutil().is_ok() {
            all.push(chromium(CHROMIUM_DEFAULT));
        }
        let profiles = FIREFOX.iter().flat_map(|folder| home.join(folder).read_dir()).flatten();
        let firefox = profiles.flatten().map(|it| Self { browser: "Firefox", folder: it.path() });
        all.extend(firefox.filter(Self::exists));
        all
    }

    fn exists(&self) -> bool {
        self.folder.join("cert9.db").is_file()
    }

    /// It runs as the user, so that the files stay theirs and their links lead root nowhere.
    fn certutil(&self, arguments: &[&str]) -> Command {
        let mut database = std::ffi::OsString::from("sql:");
        database.push(&self.folder);
        let mut command = os::command_of_invoking_user("certutil");
        command.arg("-d").arg(database).args(arguments);
        command
    }
}

impl TrustStore for Database {
    fn trusted(&self) -> Result<Option<String>> {
        if !self.exists() {
            return Ok(None);
        }
        check_certutil()?;
        let listing = os::run(&mut self.certutil(&["-L"]))?;
        // A line has a nickname, which may have spaces, and then the trust flags.
        let mut entries = listing.lines().filter_map(|line| line.trim_end().rsplit_once(' '));
        match entries.find(|(name, _)| name.trim_end() == NICKNAME) {
            None => Ok(None),
            Some((_, flags)) if flags.starts_with('C') => {
                os::run(&mut self.certutil(&["-L", "-a", "-n", NICKNAME])).map(Some)
            }
            // It is there without being trusted, so it has to be replaced.
            Some(_) => Ok(Some(String::new())),
        }
    }

    fn add(&self, root: &Root) -> Result<()> {
        if !self.exists() {
            os::run(os::command_of_invoking_user("mkdir").arg("-pm700").arg(&self.folder))?;
            os::run(&mut self.certutil(&["-N", "--empty-password"]))?;
        }
        let mut certificate = tempfile::tempfile()?;
        certificate.write_all(root.pem.as_bytes())?;
        certificate.rewind()?;
        // "C,," trusts it for servers only.
        os::run(self.certutil(&["-A", "-a", "-n", NICKNAME, "-t", "C,,"]).stdin(certificate))
            .map(drop)
    }

    fn remove(&self) -> Result<()> {
        os::run(&mut self.certutil(&["-D", "-n", NICKNAME])).map(drop)
    }
}

pub fn check_certutil() -> Result<()> {
    match os::command_of_invoking_user("certutil").output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(failure(
            "NSS's certutil is not on the PATH",
            "install libnss3-tools, or on Fedora nss-tools, and run this again",
        )),
        outcome => Ok(outcome.map(drop)?),
    }
}
