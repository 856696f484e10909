//! Keeps finding out whether connections get from this machine through one pool to the forwarder.
//!
//! The engine's relay accepts a connection before it knows where that leads. So a test counts only
//! once the pool's kernel has seen it. It goes to a port of its own, and never reaches a pod.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use crate::forward::Name;
use crate::forward::container::Shell;
use crate::model::{Family, Portmap, Protocol};
use crate::probe::is_closed_here;
use crate::task::{Backoff, Shared, Task, Wake, spawn, ticks};

/// With the attempts, a pool that breaks shows within 10 s.
const INTERVAL: Duration = Duration::from_secs(4);
const ATTEMPTS: u32 = 4;
const ATTEMPT_TIME: Duration = Duration::from_secs(1);

pub struct PoolWatch {
    findings: Shared<Findings>,
    /// The TCP slots that are in use.
    pub slots: Shared<Vec<SocketAddr>>,
    _task: Task,
}

#[derive(Default, PartialEq)]
struct Findings {
    /// Why none of the pool's slots works.
    all: Option<String>,
    /// The slots on which the engine has stopped listening.
    closed: BTreeSet<SocketAddr>,
}

pub struct PoolTest {
    /// The shell that programs the pool. The tests open another beside it, and so delay no change.
    pub shell: Shell,
    pub container: String,
    /// The pool's test port and its counter. A pool of the last release has none.
    pub port: Option<(Portmap, Name)>,
    /// A port that the forwarder refuses.
    pub forwarder: Option<SocketAddr>,
}

impl PoolWatch {
    pub fn start(test: PoolTest, wake: Wake) -> Self {
        let (findings, slots) = (Shared::<Findings>::default(), Shared::<Vec<_>>::default());
        let (found, in_use) = (findings.clone(), slots.clone());
        let _task = spawn(async move {
            let mut tester = Tester { test, shell: None, count: None };
            let mut first_tests = Backoff::new(Duration::from_millis(50), INTERVAL);
            loop {
                // A shell that does not answer says nothing of the traffic, which needs no process.
                let all = tester.confirmed_failure().await.unwrap_or_else(|_| {
                    tester.shell = None;
                    found.lock().all.clone()
                });
                let mut new = Findings { all, ..Findings::default() };
                let slots = Vec::clone(&in_use.lock());
                for slot in slots {
                    new.closed.extend(is_closed_here(slot).await.then_some(slot));
                }
                if *found.lock() != new {
                    *found.lock() = new;
                    wake.now();
                }
                // Until the test port has worked once, a break would go unnoticed.
                let is_new = tester.test.port.is_some() && tester.count.is_none();
                sleep(if is_new { first_tests.fail() } else { INTERVAL }).await;
            }
        });
        Self { findings, slots, _task }
    }

    pub fn why_broken(&self, slot: SocketAddr) -> Option<String> {
        let findings = self.findings.lock();
        let closed = findings
            .closed
            .contains(&slot)
            .then(|| format!("the engine's relay has stopped listening on {slot}; {}", REMEDY));
        findings.all.clone().or(closed)
    }
}

const REMEDY: &str =
    "restart the engine, or remove the kindlb-portmap containers, which kindlb replaces";

struct Tester {
    test: PoolTest,
    shell: Option<Shell>,
    /// How many tests have arrived, once one has. A port that has never worked proves nothing.
    count: Option<u64>,
}

impl Tester {
    async fn confirmed_failure(&mut self) -> Result<Option<String>> {
        let (mut attempts, mut failure) = (ticks(ATTEMPT_TIME), None);
        for _ in 0..ATTEMPTS {
            failure = self.failure().await?;
            if failure.is_none() {
                break;
            }
            attempts.tick().await;
        }
        Ok(failure)
    }

    async fn failure(&mut self) -> Result<Option<String>> {
        let PoolTest { container, port, forwarder, .. } = &self.test;
        let shell = match &self.shell {
            Some(shell) => shell,
            None => self.shell.insert(self.test.shell.open_another().await?),
        };
        if let Some((portmap, counter)) = port {
            timeout(ATTEMPT_TIME / 2, send_test(*portmap)).await.ok();
            let count = shell.counters().await?.remove(counter).filter(|count| *count > 0);
            if count.is_some() && std::mem::replace(&mut self.count, count) == count {
                return Ok(Some(format!(
                    "what is sent to the engine's relay at {} does not arrive in {container}; {REMEDY}",
                    portmap.outside
                )));
            }
        }
        Ok(match forwarder {
            Some(forwarder) if !shell.is_refused_by(*forwarder).await? => Some(format!(
                "{container} gets no answer from the forwarder at {}; \
                 look for a firewall on the kind network",
                forwarder.ip()
            )),
            _ => None,
        })
    }
}

/// Sends a packet that the pool counts and refuses.
pub async fn send_test(Portmap { inside, outside }: Portmap) -> io::Result<()> {
    if inside.protocol == Protocol::Udp {
        let socket = UdpSocket::bind((Family::of(outside.ip()).loopback(), 0)).await?;
        socket.send_to(b"?", outside).await.map(drop)
    } else {
        TcpStream::connect(outside).await?.readable().await
    }
}
