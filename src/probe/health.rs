//! Keeps asking a node's `/healthz`.

use std::net::SocketAddr;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::check::Check;
use super::pacer::{Pacer, SECOND};
use super::prober::Prober;
use crate::model::{Cadence, ProbeResult};

pub async fn watch(
    target: SocketAddr,
    prober: &Prober,
    pacer: &Pacer,
    mut cadence: watch::Receiver<Cadence>,
    report: impl Fn(ProbeResult),
) {
    // Start as up, because after a restart the node may already be a backend.
    let (mut was_up, mut has_answered, mut last_up) = (true, false, Instant::now());
    loop {
        let started = Instant::now();
        let interval = match *cadence.borrow_and_update() {
            Cadence::EverySecond => SECOND,
            Cadence::Paced { .. } => pacer.round(prober).max(SECOND),
        };
        let mut pause = SECOND;
        match prober.check(Check::Healthz, target).await {
            // A probe that could not be sent says nothing about the node.
            None => {}
            Some(ProbeResult::Up) => {
                if !was_up {
                    pacer.succeeded();
                }
                (was_up, has_answered, last_up, pause) = (true, true, started, interval);
                report(ProbeResult::Up);
            }
            // One lost packet, or a kube-proxy that restarts quickly, must not remove a backend.
            Some(_) if was_up => {
                was_up = false;
                if !has_answered {
                    continue;
                }
            }
            Some(outcome) => {
                report(outcome);
                tokio::select! {
                    () = pacer.retry(last_up, interval) => {}
                    Ok(()) = cadence.changed() => last_up = Instant::now(),
                }
                continue;
            }
        }
        sleep_until(started + pause).await;
    }
}
