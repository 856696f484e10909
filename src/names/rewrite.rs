//! Changes a file in place, in steps that each leave it valid.
//!
//! Renaming a new file over it would be simpler. But that fails on a bind mount, and it loses the
//! symlink, the hard links, the ACL and the SELinux label.
//!
//! The file gets room for the new text before anything is overwritten, so a crash or a full disk cuts
//! nothing off. Two risks remain. Lines that were added after the block are moved once, in one write, which
//! a power cut could tear. And no lock is common to all programs, so an edit in the same microseconds can
//! collide.

use std::fs::{self, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use super::block::{SHORTEST_FILLER, filler};

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The only step that needs disk space.
    Append(Vec<u8>),
    Overwrite {
        from: usize,
        bytes: Vec<u8>,
    },
    /// Removes only filler.
    Truncate(usize),
}

/// Returns the steps from `old` to `new`. No step touches their common prefix.
pub fn steps(old: &[u8], new: &[u8]) -> Vec<Step> {
    let can_fill = |length: usize| {
        [old.len(), new.len()]
            .iter()
            .all(|size| length == *size || length >= size + SHORTEST_FILLER)
    };
    let longer = old.len().max(new.len());
    let length = if can_fill(longer) { longer } else { longer + SHORTEST_FILLER };
    let from = old.iter().zip(new).take_while(|(one, other)| one == other).count();

    let mut steps = Vec::new();
    if length > old.len() {
        steps.push(Step::Append(filler(length - old.len())));
    }
    let mut bytes = new[from..].to_vec();
    if length > new.len() {
        bytes.extend(filler(length - new.len()));
    }
    if !bytes.is_empty() {
        steps.push(Step::Overwrite { from, bytes });
    }
    steps.extend((length > new.len()).then_some(Step::Truncate(new.len())));
    steps
}

impl Step {
    /// Makes `content` what the file will hold after this step.
    pub fn apply_to(&self, content: &mut Vec<u8>) {
        match self {
            Self::Append(bytes) => content.extend(bytes),
            Self::Overwrite { from, bytes } => {
                content[*from..][..bytes.len()].copy_from_slice(bytes)
            }
            Self::Truncate(length) => content.truncate(*length),
        }
    }
}

/// Stops early, leaving a valid file, if another program has changed the file meanwhile.
pub fn rewrite(path: &Path, old: &[u8], new: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(path)?;
    let mut expected = old.to_vec();
    for step in steps(old, new) {
        // Check the length last: that check is the quickest, and most programs append.
        if fs::read(path)? != expected || file.metadata()?.len() != expected.len() as u64 {
            return Ok(());
        }
        match &step {
            Step::Append(bytes) => append(path, bytes)?,
            Step::Overwrite { from, bytes } => {
                file.seek(SeekFrom::Start(*from as u64))?;
                file.write_all(bytes)?;
                // The overwrite must reach the disk before the truncation, in case of a power cut.
                file.sync_data()?;
            }
            Step::Truncate(length) => file.set_len(*length as u64)?,
        }
        step.apply_to(&mut expected);
    }
    Ok(())
}

/// Undoes a partial write on a full disk.
fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().append(true).open(path)?;
    let written = file.write(bytes)?;
    if written == bytes.len() {
        return Ok(());
    }
    let length = file.metadata()?.len().saturating_sub(written as u64);
    OpenOptions::new().write(true).open(path)?.set_len(length)?;
    Err(io::ErrorKind::StorageFull.into())
}
