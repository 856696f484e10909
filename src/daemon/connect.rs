//! `kindlb connect`: tunnels and names for what a kindlb on the other side of a VM serves.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::environment::AUDIT_INTERVAL;
use super::machine::Machine;
use super::names::Names;
use crate::access::alias;
use crate::cluster::{self, Store};
use crate::error::{WarnOnce, describe, failure};
use crate::model::{ListenerSpec, Objects, Owner, PORTMAPS};
use crate::os::{self, StopSignals};
use crate::plan::access::connect::{candidates, tunnels};
use crate::plan::names::{NameSettings, published_claims};
use crate::plan::url;
use crate::task::Wake;

const RECONNECT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(2);

pub async fn run(
    kubeconfig: Option<PathBuf>,
    contexts: Vec<String>,
    naming: Option<NameSettings>,
) -> Result<()> {
    if !alias::is_permitted() {
        return Err(failure(
            format!("`kindlb connect` needs {} to add addresses to this machine", os::PRIVILEGE),
            format!(
                "{}, or use the 127.0.0.1 ports in each Service's {PORTMAPS}, as with `--access portmap`",
                os::ELEVATE
            ),
        ));
    }
    let mut names = naming.map(Names::open).transpose()?;
    let mut signals = StopSignals::listen().context("cannot listen for signals")?;
    let wake = Wake::default();
    let mut stores = Vec::new();
    let mut watches = JoinSet::new();
    let current_context = contexts.is_empty().then_some(None);
    for context in contexts.iter().map(|name| Some(name.as_str())).chain(current_context) {
        let (client, name) =
            cluster::connect_with_kubeconfig(kubeconfig.as_deref(), context).await?;
        let store = Store::for_services_only(wake.clone());
        watches.spawn(follow(client, store.clone(), name.clone()));
        stores.push((name, store));
    }
    Machine::check_unclaimed()?;
    let mut machine = Machine::open().await?;
    let dns = Names::serve_dns(names.as_ref(), &machine.listeners.handover).await?;
    if let Some(dns) = &dns {
        tracing::info!("serving DNS at {}", dns.server.address);
    }
    tracing::info!("serving tunnels for the Services that have portmaps");
    let (mut logged, mut kernel_error) = (Notes::new(), WarnOnce::default());
    // A signal is taken only between passes, so that no kernel request is dropped halfway.
    loop {
        let listed = stores.iter().filter_map(|(name, store)| Some((&**name, store.objects()?)));
        let clusters = Vec::from_iter(listed);
        let mut notes = Notes::new();
        let (next_wakeup, tunnelled) =
            apply(&mut machine, &clusters, &mut kernel_error, &mut notes).await;
        if let Some(names) = &mut names {
            give_names(names, &clusters, &tunnelled, &mut notes);
        }
        notes.difference(&logged).for_each(log);
        logged = notes;
        tokio::select! {
            biased;
            () = signals.wait() => {
                if let Some(dns) = &dns {
                    dns.stop().await;
                }
                let unnamed = if names.is_some() { Names::clear().await } else { Ok(()) };
                return machine.clear().await.and(unnamed);
            }
            never = Names::repair(names.as_mut()) => match never {},
            () = wake.wait() => {}
            () = machine.changed.wait() => {}
            () = sleep(next_wakeup) => {}
        }
    }
}

/// While the watch is down a portmap may pass to another Service, so nothing is known meanwhile.
async fn follow(client: Client, store: Store, name: String) {
    let mut warning = WarnOnce::default();
    loop {
        let error = tokio::select! {
            Err(error) = cluster::watch_services(&client, &store) => error,
            Err(error) = cluster::watch_ingresses(&client, &store, &name) => error,
            Err(error) = cluster::keep_alive(&client) => error,
            never = cluster::watch_gateway_api(&client, &store, &name) => match never {},
        };
        if store.forget() || warning.text().is_none() {
            warning.clear();
            warning.raise(format!(
                "the tunnels are closed until the API server answers: {}",
                describe(&error)
            ));
        }
        sleep(RECONNECT).await;
    }
}

/// What a pass has to say. Only what the pass before it did not say is logged.
type Notes = BTreeSet<(Owner, Note)>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Note {
    Open(String),
    Problem(String),
}

fn log((owner, note): &(Owner, Note)) {
    let is_all_ingresses = *owner == Owner::of_all_ingresses(&owner.cluster);
    let subject = if is_all_ingresses { owner.to_string() } else { owner.object.to_string() };
    match note {
        Note::Open(url) => tracing::info!("{subject}: {url}"),
        Note::Problem(problem) => tracing::warn!("{subject}: {problem}"),
    }
}

/// Returns how soon to do this again even if nothing happens, and the addresses that have tunnels.
async fn apply(
    machine: &mut Machine,
    clusters: &[(&str, Objects)],
    kernel_error: &mut WarnOnce,
    notes: &mut Notes,
) -> (Duration, HashMap<Owner, Vec<IpAddr>>) {
    let mut wanted = Vec::new();
    let mut tunnelled = HashMap::new();
    let mut urls = Vec::new();
    for (cluster, objects) in clusters {
        for (owner, published, ports) in candidates(cluster, objects) {
            match tunnels(&owner, &published, &ports) {
                Ok(tunnels) => {
                    for ListenerSpec { front, .. } in &tunnels {
                        let port = ports.iter().find(|port| port.port == front.port);
                        urls.extend(port.map(|port| (owner.clone(), url(front.address, port))));
                    }
                    if !tunnels.is_empty() {
                        tunnelled.insert(owner, published.addresses().collect());
                    }
                    wanted.extend(tunnels);
                }
                Err(problem) => drop(notes.insert((owner, Note::Problem(problem)))),
            }
        }
    }
    let refused = machine.listeners.apply(wanted, &[]).await;
    let is_programmed = kernel_error.track(machine.apply(Vec::new(), &[]).await).is_some();
    let next_wakeup = if is_programmed && refused.is_empty() { AUDIT_INTERVAL } else { RETRY };

    for (owner, url) in urls {
        if refused.iter().all(|(failed, _)| *failed != owner) {
            notes.insert((owner, Note::Open(url)));
        }
    }
    for (owner, problem) in refused.into_iter().chain(machine.listeners.overflows()) {
        notes.insert((owner, Note::Problem(problem.message)));
    }
    (next_wakeup, tunnelled)
}

/// The kindlb that serves the objects gives them their Warnings, so here they only go to the log.
fn give_names(
    names: &mut Names,
    clusters: &[(&str, Objects)],
    addresses: &HashMap<Owner, Vec<IpAddr>>,
    notes: &mut Notes,
) {
    let mut claims = Vec::new();
    for (cluster, objects) in clusters {
        claims.extend(published_claims(cluster, objects, addresses));
    }
    let (zone, namings) = names.settings.resolve(claims, &names.zone());
    names.follow(&zone.into());
    for (owner, naming) in namings {
        for problem in naming.problems {
            notes.insert((owner.clone(), Note::Problem(problem.message)));
        }
    }
}
