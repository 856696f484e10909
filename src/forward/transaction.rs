//! Shared by both back ends: splits an oversized transaction, and finds a missing kernel option.

use anyhow::Result;

use super::rules::requirements::{self, Requirement};
use super::rules::{Change, pieces};
use super::{Kernel, Mode};
use crate::error::{describe, failure};

#[derive(Debug, thiserror::Error)]
#[error("the transaction is too large for one message")]
pub struct TooLarge;

pub async fn commit(kernel: &mut impl Kernel, changes: Vec<Change>) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    match kernel.send(&changes, Mode::Commit).await {
        Err(error) if error.is::<TooLarge>() => {
            for piece in pieces::cut(changes) {
                kernel.send(&piece, Mode::Commit).await?;
            }
            Ok(())
        }
        outcome => outcome,
    }
}

/// Returns an error that names the first missing kernel option, if any.
pub async fn missing_option(kernel: &mut impl Kernel) -> Option<anyhow::Error> {
    // If even an empty transaction fails, the cause is not a missing option.
    kernel.send(&[], Mode::Check).await.ok()?;
    for Requirement { option, module, trial } in requirements::all() {
        if let Err(error) = kernel.send(&trial, Mode::Check).await {
            return Some(failure(
                format!("the kernel refuses the rules that need {option}: {}", describe(&error)),
                format!(
                    "run `sudo modprobe {module}` where the engine runs, because a container may not be \
                     allowed to load it; if there is no such module, use a kernel that has {option}"
                ),
            ));
        }
    }
    None
}
