//! What every trust store can do.

use anyhow::Result;

use crate::authority::Root;

pub trait TrustStore: std::fmt::Display {
    /// Returns the PEM text of the authority of kindlb's that it has.
    fn trusted(&self) -> Result<Option<String>>;
    fn add(&self, root: &Root) -> Result<()>;
    fn remove(&self) -> Result<()>;
    /// Brings the store in line with what `trusted` says, as after an attempt that was interrupted.
    fn refresh(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Change {
    #[display("added to")]
    Added,
    #[display("replaced an earlier one in")]
    Replaced,
    #[display("already in")]
    AlreadyThere,
    #[display("removed from")]
    Removed,
    #[display("not in")]
    NotThere,
}

/// Leaves the store with `wanted`, or for `None` with no authority of kindlb's.
pub fn set(store: &dyn TrustStore, wanted: Option<&Root>) -> Result<Change> {
    match (store.trusted()?, wanted) {
        (None, None) => store.refresh().map(|()| Change::NotThere),
        (None, Some(root)) => store.add(root).map(|()| Change::Added),
        (Some(_), None) => store.remove().map(|()| Change::Removed),
        (Some(pem), Some(root)) if Root::read(&pem).is_ok_and(|found| found == *root) => {
            store.refresh().map(|()| Change::AlreadyThere)
        }
        (Some(_), Some(root)) => {
            store.remove().and_then(|()| store.add(root)).map(|()| Change::Replaced)
        }
    }
}
