//! Has `probes.sh` make probes inside the forwarder container.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout};

use super::check::{Check, TIMEOUT};
use crate::engine::{Session, SessionInput, SessionOutput};
use crate::model::ProbeResult;
use crate::task::{Shared, Task, spawn};

/// A container with queued probes counts as hung after this long without output.
const HANG_TIMEOUT: Duration = Duration::from_secs(3);

/// Where the script's words about each probe go, by its ID: first `started`, and then the outcome.
type Pending = Shared<HashMap<u64, mpsc::UnboundedSender<String>>>;

pub struct Remote {
    /// The script's input, and the ID of the last request.
    input: Mutex<(SessionInput, u64)>,
    pending: Pending,
    last_output: Shared<Instant>,
    _reader: Task,
}

/// Each is a session of its own, even in the same container.
impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Remote {
    pub fn new(session: Session) -> Self {
        let (pending, last_output) = (Shared::default(), Shared::new(Instant::now()));
        let _reader = spawn(read_answers(session.output, pending.clone(), last_output.clone()));
        Self { input: Mutex::new((session.input, 0)), pending, last_output, _reader }
    }

    /// Returns `None` if the probe could not be made.
    pub async fn check(&self, check: Check, target: SocketAddr) -> Option<ProbeResult> {
        let kind = if check == Check::Connect { "connect" } else { "healthz" };
        let mut words = self.start(&format!("{kind} {} {}", target.ip(), target.port())).await?;
        let word = match timeout(TIMEOUT, words.recv()).await {
            Ok(word) => word?,
            // The engine may be what hangs. Blame the node only if a control probe, which fails at
            // once, gets its answer.
            Err(_) => {
                let mut control = self.start("connect 127.0.0.1 1").await?;
                timeout(TIMEOUT, control.recv()).await.ok()??;
                words.try_recv().unwrap_or_default()
            }
        };
        Some(match word.as_str() {
            "up" => ProbeResult::Up,
            "refused" => ProbeResult::Refused,
            _ => ProbeResult::Down,
        })
    }

    /// Returns once the container has started the probe.
    async fn start(&self, request: &str) -> Option<mpsc::UnboundedReceiver<String>> {
        let (sender, mut words) = mpsc::unbounded_channel();
        {
            let (input, id) = &mut *self.input.lock().await;
            *id += 1;
            self.pending.lock().retain(|_, probe| !probe.is_closed());
            self.pending.lock().insert(*id, sender);
            input.send(&format!("{id} {request}\n")).await.ok()?;
        }
        // Keep waiting while the queue moves. Retrying would lengthen it until every answer came too late.
        while timeout(HANG_TIMEOUT, words.recv()).await.is_err() {
            if self.last_output.lock().elapsed() >= HANG_TIMEOUT {
                return None;
            }
        }
        Some(words)
    }
}

async fn read_answers(mut output: SessionOutput, pending: Pending, last_output: Shared<Instant>) {
    while let Ok(line) = output.line().await {
        *last_output.lock() = Instant::now();
        if let Some((id, word)) = line.split_once(' ')
            && let Ok(id) = id.parse()
            && let Some(probe) = pending.lock().get(&id)
        {
            probe.send(word.to_owned()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, duplex, split};
    use tokio::time::sleep;

    use super::*;

    const OPEN: u16 = 80;
    const SILENT: u16 = 81;

    /// A container that starts one probe after another, and takes `cost` for each.
    fn container(cost: Duration) -> (Remote, Task) {
        let (ours, theirs) = duplex(1 << 20);
        let script = spawn(async move {
            let mut stream = BufReader::new(theirs).lines();
            while let Ok(Some(line)) = stream.next_line().await {
                sleep(cost).await;
                let words: Vec<&str> = line.split(' ').collect();
                let id = words[0];
                let reply = match words[3].parse().unwrap() {
                    OPEN => format!("{id} started\n{id} up\n"),
                    SILENT => format!("{id} started\n"),
                    _ => format!("{id} started\n{id} refused\n"),
                };
                stream.get_mut().write_all(reply.as_bytes()).await.unwrap();
            }
        });
        let (output, input) = split(ours);
        (Remote::new(Session::new(Box::pin(input), Box::pin(BufReader::new(output)))), script)
    }

    async fn connect(remote: &Remote, port: u16) -> Option<ProbeResult> {
        remote.check(Check::Connect, ([172, 18, 0, 2], port).into()).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_in_a_busy_containers_queue_does_not_count() {
        let (remote, _script) = container(Duration::from_millis(100));
        let results = join_all((0..200).map(|_| connect(&remote, OPEN))).await;
        assert_eq!(results, [Some(ProbeResult::Up); 200]);
    }

    #[tokio::test(start_paused = true)]
    async fn silence_counts_against_a_node_only_while_the_container_answers() {
        let (working, _script) = container(Duration::ZERO);
        assert_eq!(connect(&working, SILENT).await, Some(ProbeResult::Down));

        let (hanging, _script) = container(Duration::from_secs(3600));
        let started = Instant::now();
        assert_eq!(connect(&hanging, SILENT).await, None);
        assert_eq!(started.elapsed(), HANG_TIMEOUT);
    }
}
