//! Log writers that neither block on a stalled reader nor fill the disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::os;
use crate::task::Shared;

const BACKLOG: usize = 4096;
/// After a write has taken this long, `write` stops waiting until the thread catches up.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_FILE_BYTES: u64 = 8 << 20;

/// Writes through a background thread, and drops lines when its queue is full.
///
/// While the thread keeps up, `write` is synchronous. So the log never lags, and a crash loses nothing.
pub struct LossyWriter {
    lines: SyncSender<(String, Sender<()>)>,
    /// A write has timed out and is still pending.
    is_stuck: Arc<AtomicBool>,
}

pub static STANDARD_ERROR: LazyLock<LossyWriter> = LazyLock::new(|| LossyWriter::new(io::stderr()));

impl LossyWriter {
    fn new(mut output: impl Write + Send + 'static) -> Self {
        let (lines, queue) = mpsc::sync_channel::<(String, Sender<()>)>(BACKLOG);
        let is_stuck = Arc::new(AtomicBool::new(false));
        let flag = is_stuck.clone();
        std::thread::spawn(move || {
            for (line, done) in queue {
                output.write_all(line.as_bytes()).ok();
                flag.store(false, Ordering::SeqCst);
                done.send(()).ok();
            }
        });
        Self { lines, is_stuck }
    }

    pub fn write(&self, line: String) {
        let (done, written) = mpsc::channel();
        let is_queued = self.lines.try_send((line, done)).is_ok();
        if is_queued
            && !self.is_stuck.load(Ordering::SeqCst)
            && written.recv_timeout(WRITE_TIMEOUT).is_err()
        {
            self.is_stuck.store(true, Ordering::SeqCst);
        }
    }
}

/// A log file whose contents move to `NAME.old` whenever it is full.
pub struct BoundedFile {
    path: PathBuf,
    file: Shared<File>,
    limit: u64,
}

impl BoundedFile {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { file: Shared::new(open_for_append(&path)?), path, limit: MAX_FILE_BYTES })
    }

    pub fn write(&self, line: &str) -> io::Result<()> {
        let mut file = self.file.lock();
        if file.metadata()?.len() > self.limit {
            // If the disk has no room for the copy, lose the old lines rather than the new ones.
            self.rotate().ok();
            os::private_file().truncate(true).open(&self.path)?;
        }
        file.write_all(line.as_bytes())
    }

    /// The file is copied and emptied, not renamed, because standard error may be open on it too.
    fn rotate(&self) -> io::Result<()> {
        let mut old =
            os::private_file().truncate(true).open(self.path.with_added_extension("old"))?;
        os::give_to_invoking_user(&old)?;
        io::copy(&mut os::private_file().read(true).open(&self.path)?, &mut old).map(drop)
    }
}

pub fn open_for_append(path: &Path) -> io::Result<File> {
    let file = os::private_file().append(true).open(path)?;
    os::give_to_invoking_user(&file)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn lines_for_a_pipe_that_nobody_reads_are_dropped_and_the_earlier_ones_kept() {
        let (reader, writer) = io::pipe().unwrap();
        let sink = LossyWriter::new(writer);
        for number in 0..10 * BACKLOG {
            sink.write(format!("{number:0100}\n"));
        }
        drop(sink);
        let lines: Vec<usize> =
            BufReader::new(reader).lines().map(|line| line.unwrap().parse().unwrap()).collect();
        assert!((BACKLOG..10 * BACKLOG).contains(&lines.len()));
        assert!(lines.iter().copied().eq(0..lines.len()));
    }

    #[test]
    fn a_full_log_file_keeps_only_its_last_two_parts() {
        let path = std::env::temp_dir().join(format!("kindlb-{}.log", std::process::id()));
        let log = BoundedFile { limit: 5, ..BoundedFile::open(path.clone()).unwrap() };
        for number in 10..17 {
            log.write(&format!("{number}\n")).unwrap();
        }
        let parts = [path.with_added_extension("old"), path].map(|part| {
            let text = fs::read_to_string(&part).unwrap();
            fs::remove_file(part).unwrap();
            text
        });
        assert_eq!(parts, ["14\n15\n", "16\n"]);
    }
}
