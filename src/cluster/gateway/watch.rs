//! Watches the CustomResourceDefinitions, and each kind of Gateway API for as long as it has one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::PartialObjectMeta;
use kube::{Api, Client};

use super::convert::{converter, served_version, table};
use super::{api, definition_name, resource};
use crate::cluster::updates::{WatchEvent, WatchStream, back_off};
use crate::cluster::{DEADLINE, Store};
use crate::model::gateway::{ApiKind, GROUP, GatewayObjects, Installed};
use crate::task::{Backoff, Task, spawn, within};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A kind is not served until a moment after it has been defined.
const QUIET_FAILURES: u32 = 6;

type Definition = PartialObjectMeta<CustomResourceDefinition>;

/// The parts of a CRD whose change restarts the watch of its kind.
#[derive(Clone, PartialEq)]
struct Defined {
    uid: Option<String>,
    generation: Option<i64>,
    installed: Installed,
}

fn read(definition: Definition) -> Option<(ApiKind, Defined)> {
    let meta = definition.metadata;
    let kind =
        ApiKind::CUSTOM.into_iter().find(|kind| meta.name == Some(definition_name(*kind)))?;
    let annotation = |key: &str| meta.annotations.as_ref()?.get(&format!("{GROUP}/{key}"));
    let is_experimental = annotation("channel").is_some_and(|channel| channel == "experimental");
    let release = || {
        let version = annotation("bundle-version")?;
        let mut numbers =
            version.trim_start_matches('v').split('.').map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    };
    let installed = Installed { release: release(), is_experimental, is_listed: false };
    Some((kind, Defined { uid: meta.uid, generation: meta.generation, installed }))
}

type Watches = BTreeMap<ApiKind, (Defined, Task<Infallible>)>;

pub async fn follow_kinds(client: &Client, store: &Store, cluster: &str) -> Infallible {
    let mut watches = Watches::new();
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        let Err(error) = watch_definitions(client, store, cluster, &mut watches).await;
        back_off(&mut backoff, QUIET_FAILURES, cluster, &error).await;
    }
}

async fn watch_definitions(
    client: &Client,
    store: &Store,
    cluster: &str,
    watches: &mut Watches,
) -> Result<Infallible> {
    let mut updates = WatchStream::watch(Api::<Definition>::all(client.clone()), read);
    let mut defined = BTreeMap::new();
    loop {
        match updates.next().await.context("cannot watch customresourcedefinitions")? {
            WatchEvent::Listed(all) => defined = all.into_iter().flatten().collect(),
            WatchEvent::Applied(definition) => defined.extend(definition),
            WatchEvent::Deleted(Some((kind, _))) => drop(defined.remove(&kind)),
            WatchEvent::Deleted(None) => {}
        }
        let mut wanted = defined.clone();
        wanted.extend(defined.get(&ApiKind::Gateway).map(|own| (ApiKind::Namespace, own.clone())));
        // A kind whose definition has changed is watched anew, because its version may have gone.
        watches.retain(|kind, (watched, _)| wanted.get(kind) == Some(watched));
        store.edit_gateway_api(|api| set_installed(api, &wanted));
        for (kind, defined) in wanted {
            let watch = || follow_kind(client.clone(), store.clone(), cluster.to_owned(), kind);
            watches.entry(kind).or_insert_with(|| (defined, spawn(watch())));
        }
    }
}

/// Drops the objects of each kind that has gone. Returns whether anything has changed.
fn set_installed(api: &mut GatewayObjects, defined: &BTreeMap<ApiKind, Defined>) -> bool {
    let installed = defined.iter().map(|(kind, defined)| (*kind, defined.installed));
    let before = api.installed.replace(installed.collect());
    for (kind, old) in before.iter().flatten() {
        if !defined.contains_key(kind) {
            table(api, *kind).apply(WatchEvent::Listed(Vec::new()));
        } else if old.is_listed {
            api.note_listed(*kind);
        }
    }
    api.installed != before
}

async fn follow_kind(client: Client, store: Store, cluster: String, kind: ApiKind) -> Infallible {
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        let Err(error) = watch_kind(&client, &store, kind, &mut backoff).await;
        let error = error.context(format!("cannot watch {}", kind.plural()));
        back_off(&mut backoff, QUIET_FAILURES, &cluster, &error).await;
    }
}

async fn watch_kind(
    client: &Client,
    store: &Store,
    kind: ApiKind,
    backoff: &mut Backoff,
) -> Result<Infallible> {
    let Some(version) = within(DEADLINE, served_version(client, kind)).await? else {
        // Such a kind counts as empty. One that merely fails does not, so the Gateways stay as they are.
        if backoff.failures() >= QUIET_FAILURES {
            store.edit_gateway_api(|api| api.note_listed(kind));
        }
        bail!("the API server serves none of the versions that kindlb knows");
    };
    let api = api(client, &resource(kind, version), "");
    let mut updates = WatchStream::watch(api, converter(kind, version));
    loop {
        let update = updates.next().await?;
        let is_listing = matches!(update, WatchEvent::Listed(_));
        if is_listing {
            backoff.reset();
        }
        store.edit_gateway_api(|api| {
            // The kind may have gone just now, with this task about to be aborted.
            if api.installed(kind).is_none() {
                return false;
            }
            let is_first_listing = is_listing && api.note_listed(kind);
            table(api, kind).apply(update) || is_first_listing
        });
    }
}
