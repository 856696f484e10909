//! Keeps the authority on disk. Root has one, and so may each user who runs kindlb without sudo.
//!
//! The key and the certificate are in one file, so that a crash cannot leave half of an authority.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use time::OffsetDateTime;

use super::{Authority, LEAF_LIFETIME, RESERVED_DOMAINS, Root};
use crate::error::{describe, failure};
use crate::model::System;
use crate::os;

const SECRET: &str = "authority.pem";
/// A copy of the certificate, for those who may not read the key.
const PUBLIC: &str = "ca.crt";

pub struct Store {
    pub folder: PathBuf,
    /// Root starts from the authority of the user behind sudo, which that user may trust already.
    pub inherits_from: Option<PathBuf>,
}

/// What to do about a domain that the stored authority does not cover.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewDomains {
    Leave,
    ReplaceAuthority,
}

impl Store {
    pub fn own() -> Result<Self> {
        let inherits_from = os::user_data_folder().ok().filter(|_| os::is_elevated());
        Ok(Self { folder: os::data_folder()?, inherits_from })
    }

    /// Makes the authority if there is none, or if it would expire before a new host's certificate.
    pub fn open(
        &self,
        domains: &[String],
        new_domains: NewDomains,
        now: OffsetDateTime,
    ) -> Result<Authority> {
        // Two commands that both made an authority would each go on with their own.
        let path = self.folder.join("lock");
        let lock = os::private_file().open(&path).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.with_context(|| format!("cannot lock {}", path.display()))?;

        let stored = read(&self.folder)?;
        let before = stored.as_ref().map(|stored| stored.root.clone());
        let found = stored.or_else(|| self.inherited(domains));
        let authority = match found {
            None => Authority::generate(domains, now)?,
            Some(old) if new_domains == NewDomains::Leave => renewed(old, &[], now)?,
            Some(old) => renewed(old, domains, now)?,
        };
        if before.as_ref() != Some(&authority.root) {
            os::replace_file(&self.folder.join(SECRET), authority.pem().as_bytes(), 0o600)?;
        }
        if public_root(&self.folder).as_ref() != Some(&authority.root) {
            os::replace_file(&self.folder.join(PUBLIC), authority.root.pem.as_bytes(), 0o644)?;
        }
        Ok(authority)
    }

    /// A file that a user can write must not decide for which domains root's authority signs.
    fn inherited(&self, domains: &[String]) -> Option<Authority> {
        let folder = self.inherits_from.as_ref()?;
        let is_asked_for =
            |own: &String| domains.contains(own) || RESERVED_DOMAINS.contains(&&**own);
        let found =
            read(folder).ok()?.filter(|found| found.root.domains.iter().all(is_asked_for))?;
        tracing::info!("root's authority is a copy of the one in {}", folder.display());
        Some(found)
    }
}

/// Returns the certificate of the authority in a folder that may be another user's.
pub fn public_root(folder: &Path) -> Option<Root> {
    Root::read(&fs::read_to_string(folder.join(PUBLIC)).ok()?).ok()
}

fn read(folder: &Path) -> Result<Option<Authority>> {
    let path = folder.join(SECRET);
    let read = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(anyhow::Error::from).and_then(|text| Authority::read(&text)),
    };
    read.map(Some).map_err(|error| {
        failure(
            format!("cannot use {}: {}", path.display(), describe(&error)),
            "restore the file, or remove it to get a new authority",
        )
    })
}

/// Replaces an authority that lacks one of the `added` domains, or is about to expire.
fn renewed(old: Authority, added: &[String], now: OffsetDateTime) -> Result<Authority> {
    let why = if !old.root.lacking(added).is_empty() {
        "had fewer domains"
    } else if old.root.expires < now + LEAF_LIFETIME {
        "was about to expire"
    } else {
        return Ok(old);
    };
    let new = Authority::generate(&[&old.root.domains, added].concat(), now)?;
    let trust = System::THIS.privileged("kindlb trust");
    tracing::warn!(
        "{} replaces {}, which {why}; restart any kindlb that was running, and then run {trust}",
        new.root.name,
        old.root.name
    );
    Ok(new)
}
