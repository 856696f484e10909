//! One `kindlb tap`: which requests it wants, and those that it has not read yet.

use crate::http::Hostname;
use crate::model::{
    ObjectId, ObjectKind, Owner, OwnerKind, TapEvent, TapQuery, TappedRequest, Watched,
};
use crate::task::{Shared, Wake};

const BACKLOG: usize = 4096;
/// Headers make a request ten times as large.
const BACKLOG_WITH_HEADERS: usize = 1024;

pub struct TapQueue {
    pub query: TapQuery,
    unread: Shared<Unread>,
    wake: Wake,
}

#[derive(Default)]
struct Unread {
    events: Vec<TapEvent>,
    /// These came after `events`.
    lost: u64,
}

impl TapQueue {
    pub fn new(query: TapQuery) -> Self {
        Self { query, unread: Shared::default(), wake: Wake::default() }
    }

    /// `host` has no port.
    pub fn wants(&self, owner: &Owner, route: Option<&str>, host: &str, status: u16) -> bool {
        let TapQuery { watched, unmatched_hosts, host: only_host, statuses, .. } = &self.query;
        let is_host = |wanted: &String| {
            Hostname::new(Some(wanted)).intersects(&Hostname::new(Some(host))) && !host.is_empty()
        };
        let is_watched_route = || match (route, watched) {
            (Some(route), _) => {
                ObjectId::of_route(&owner.cluster, route).is_some_and(|id| watched.includes(&id))
            }
            (None, Watched::Named(objects)) => {
                let is_behind_owner = |id: &ObjectId| {
                    id.cluster == owner.cluster
                        && (id.kind == ObjectKind::INGRESS) == (owner.kind == OwnerKind::Ingress)
                };
                objects.iter().any(is_behind_owner) && unmatched_hosts.iter().any(is_host)
            }
            (None, Watched::All { .. }) => false,
        };
        (statuses.is_empty() || statuses.iter().any(|range| range.contains(status)))
            && only_host.as_ref().is_none_or(is_host)
            && (watched.includes(&owner.clone().into()) || is_watched_route())
    }

    /// Never waits for the reader. While that is behind, a request is only counted.
    pub fn offer(&self, request: impl FnOnce() -> TappedRequest) {
        let backlog = if self.query.with_headers { BACKLOG_WITH_HEADERS } else { BACKLOG };
        {
            let mut unread = self.unread.lock();
            if unread.events.len() >= backlog {
                unread.lost += 1;
                return;
            }
        }
        let event = TapEvent::Request(request().into());
        self.unread.lock().events.push(event);
        self.wake.now();
    }

    /// Waits for at least one event, and takes all that there are.
    pub async fn take(&self) -> Vec<TapEvent> {
        loop {
            let Unread { mut events, lost } = std::mem::take(&mut *self.unread.lock());
            events.extend((lost > 0).then_some(TapEvent::Lost(lost)));
            if !events.is_empty() {
                return events;
            }
            self.wake.wait().await;
        }
    }
}
