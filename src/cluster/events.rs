//! Events on objects of any kind. They are sent in order, and give way to status writes.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

use super::DEADLINE;
use super::kinds::{resource, resource_of};
use super::requests::status_code;
use super::writer::Writer;
use crate::model::{Event, FIELD_MANAGER, OwnerKind};
use crate::task::{Shared, Wake, within};

/// While an API server is away, the oldest Events beyond this many are dropped.
const BACKLOG: usize = 8192;
/// An Event waits only this long for the statuses, because one that keeps failing stays on the list.
const GIVE_WAY: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct EventQueue {
    waiting: Shared<VecDeque<(Event, Timestamp)>>,
    added: Wake,
}

impl EventQueue {
    pub fn push(&self, event: Event) {
        let mut waiting = self.waiting.lock();
        if waiting.len() == BACKLOG {
            waiting.pop_front();
        }
        waiting.push_back((event, Timestamp::now()));
        self.added.now();
    }

    pub async fn run(&self, client: &Client, statuses: &Writer) -> Infallible {
        let mut sequence: u16 = 0;
        loop {
            let next = self.waiting.lock().front().cloned();
            let Some((event, time)) = next else {
                self.added.wait().await;
                continue;
            };
            timeout(GIVE_WAY, statuses.idle()).await.ok();
            sequence = sequence.wrapping_add(1);
            match create(client, event, time, sequence).await {
                // A refusal is final, as it is in a namespace that is being deleted.
                Err(error) if status_code(&error).is_none_or(|code| code >= 429) => {
                    tracing::debug!("cannot record an Event: {error:#}");
                    sleep(RETRY).await;
                }
                _ => drop(self.waiting.lock().pop_front()),
            }
        }
    }
}

async fn create(client: &Client, event: Event, time: Timestamp, sequence: u16) -> Result<()> {
    let of_route = event.route.map(|(kind, version)| resource(kind, version));
    let Some(resource) = of_route.or(resource_of(event.owner.kind)) else { return Ok(()) };
    let object = &event.owner.object;
    // The name sorts by time, as those of client-go do. It may not be longer than 253 characters.
    let stem: String = object.name.chars().take(200).collect();
    let name =
        format!("{}.{:x}{sequence:04x}", stem.trim_end_matches(['.', '-']), time.as_nanosecond());
    // Tools look for a Service's Events under the name of Kubernetes' own controller.
    let component =
        if event.owner.kind == OwnerKind::Service { "service-controller" } else { FIELD_MANAGER };
    let body = core::Event {
        metadata: ObjectMeta { name: Some(name), ..Default::default() },
        involved_object: core::ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            namespace: Some(object.namespace.to_string()),
            name: Some(object.name.to_string()),
            uid: Some(event.uid),
            ..Default::default()
        },
        source: Some(core::EventSource { component: Some(component.to_owned()), host: None }),
        reporting_component: Some(FIELD_MANAGER.to_owned()),
        type_: Some(event.kind.to_string()),
        reason: Some(event.reason),
        message: Some(event.message),
        first_timestamp: Some(Time(time)),
        last_timestamp: Some(Time(time)),
        count: Some(1),
        ..Default::default()
    };
    let events = Api::<core::Event>::namespaced(client.clone(), &object.namespace);
    within(DEADLINE, events.create(&PostParams::default(), &body)).await.map(drop)
}
