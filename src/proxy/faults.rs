//! Carries out `kindlb fault` on requests and TLS streams.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::StatusCode;
use tokio::time::Instant;

use super::client::Client;
use super::shared::{Core, Tables};
use crate::http::Refusal;
use crate::model::{Front, ProxiedPort, RequestFault};
use crate::stream::due_after;
use crate::task::{now, sleep_until};

/// The faults on one request or stream. It is empty, and has cost nothing, for almost all.
#[derive(Default)]
pub struct Faults(Vec<RequestFault>);

fn is_on_port(fault: &RequestFault, port: &ProxiedPort) -> bool {
    fault.owners.contains(&port.owner)
        && fault.port.is_none_or(|number| number == port.number)
        && now() < fault.until
}

pub fn may_reset(tables: &Tables, port: &ProxiedPort) -> bool {
    tables.faults.iter().any(|fault| fault.reset.is_some() && is_on_port(fault, port))
}

impl Faults {
    /// `route` is `None` for a request that matches no rule. The proxy's sub-requests are spared.
    pub fn find(tables: &Tables, client: &Client, route: Option<&Arc<str>>) -> Self {
        let is_meant = |fault: &&RequestFault| {
            is_on_port(fault, &client.port)
                && fault.route.as_ref().is_none_or(|own| Some(own) == route)
                && client.depth == 0
        };
        Self(tables.faults.iter().filter(is_meant).cloned().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A stream gets its delay from [`Self::delay_in_stream`] instead.
    pub fn without_delays(&self) -> Self {
        Self(self.0.iter().map(|fault| RequestFault { delay: None, ..fault.clone() }).collect())
    }

    /// As [`Self::strike`] for one pod, which seems slow or dead only until the rule's timeout.
    pub async fn strike_until(
        &self,
        deadline: Option<Instant>,
        client: &Client,
        pod: &Front,
    ) -> Result<(), Refusal> {
        tokio::select! {
            biased;
            outcome = self.strike(client, Some(pod)) => outcome,
            () = sleep_until(deadline) => Ok(()),
        }
    }

    /// Carries out those for the pod behind this private frontend or, with `None`, those for every pod.
    pub async fn strike(&self, client: &Client, pod: Option<&Front>) -> Result<(), Refusal> {
        let is_due = |fault: &&RequestFault| match (&fault.pod, pod) {
            (Some(meant), Some(pod)) => meant.contains(pod),
            (meant, pod) => meant.is_none() && pod.is_none(),
        };
        for fault in self.0.iter().filter(is_due) {
            if let Some(share) = fault.reset
                && let Some(socket) = client.resettable.as_ref().and_then(|own| own.lock().take())
                && share.strikes()
            {
                // The connection's task wakes for the end of its input, and closes the socket.
                client.is_reset.store(true, Ordering::Relaxed);
                client.is_outdated.store(true, Ordering::Relaxed);
                socket.set_linger(Some(Duration::ZERO)).ok();
                socket.shutdown(std::net::Shutdown::Read).ok();
                drop(socket);
                return Err(Refusal::internal("`kindlb fault` has reset the connection"));
            }
            if fault.is_blackhole {
                let has_ended = |tables: &Tables| (!is_in(tables, fault)).then_some(());
                client.core.wait_for(fault.until.saturating_duration_since(now()), has_ended).await;
            }
            if let Some(delay) = fault.delay.map(|delay| delay.draw(now())) {
                sleep_until(Some(due_after(delay))).await;
            }
            if let Some(error) = fault.status.filter(|error| error.share.strikes()) {
                let status = StatusCode::from_u16(error.code).unwrap_or(StatusCode::BAD_GATEWAY);
                return Err(Refusal::new(status, "`kindlb fault` has asked for this status"));
            }
        }
        Ok(())
    }

    /// Returns what gives the delay of each round trip in a stream to this pod, until the faults end.
    pub fn delay_in_stream(
        &self,
        core: &Arc<Core>,
        pod: &Front,
    ) -> Option<impl Fn() -> Duration + use<>> {
        let is_meant = |fault: &&RequestFault| {
            fault.delay.is_some() && fault.pod.as_ref().is_none_or(|meant| meant.contains(pod))
        };
        let (faults, core) =
            (Vec::from_iter(self.0.iter().filter(is_meant).cloned()), core.clone());
        (!faults.is_empty()).then_some(move || {
            let tables = core.tables.borrow();
            let lasting = faults.iter().filter(|fault| is_in(&tables, fault));
            lasting.filter_map(|fault| Some(fault.delay?.draw(now()))).sum()
        })
    }
}

fn is_in(tables: &Tables, fault: &RequestFault) -> bool {
    tables.faults.iter().any(|own| own.id == fault.id)
}
