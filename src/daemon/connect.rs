//! `kindlb connect`: tunnels for the Services that a kindlb on the other side of a VM serves.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use tokio::time::sleep;

use super::machine::Machine;
use super::publish::url;
use crate::access::relay::Course;
use crate::access::{Exposure, Listen, alias, parse_portmaps};
use crate::cluster::{self, Store, Watched};
use crate::error::{Complaint, describe, failure};
use crate::forward::{Front, Name};
use crate::net::Sources;
use crate::os::{self, StopSignals};
use crate::plan::annotations::{HOST_PORTS, PORTMAPS};
use crate::plan::{Service, ServiceName};
use crate::task::{Task, Wake, spawn};

pub async fn run(kubeconfig: Option<PathBuf>, contexts: Vec<String>) -> Result<()> {
    if !alias::is_permitted() {
        return Err(failure(
            format!("`kindlb connect` needs {} to add addresses to this machine", os::PRIVILEGE),
            format!(
                "{}, or use the 127.0.0.1 ports in each Service's {PORTMAPS}, as with `--access portmap`",
                os::ELEVATE
            ),
        ));
    }
    let (mut signals, wake) =
        (StopSignals::listen().context("cannot listen for signals")?, Wake::default());
    let contexts: Vec<Option<&str>> = if contexts.is_empty() {
        vec![None]
    } else {
        contexts.iter().map(|c| Some(c.as_str())).collect()
    };
    let mut clusters = Vec::new();
    for context in contexts {
        let client = cluster::connect_with_kubeconfig(kubeconfig.as_deref(), context).await?;
        let (name, store) = (context.unwrap_or("current").to_owned(), Store::new(wake.clone()));
        clusters.push(Followed { _task: spawn(follow(client, store.clone())), name, store });
    }
    Machine::check_unclaimed()?;
    let mut machine = Machine::open(wake.clone()).await?;
    tracing::info!("serving tunnels for the Services that have portmaps");
    tokio::select! {
        () = serve(&mut machine, &clusters, &wake) => {}
        () = signals.wait() => {}
    }
    machine.clear().await
}

struct Followed {
    name: String,
    store: Store,
    _task: Task,
}

/// While the watch is down a portmap may pass to another Service, so nothing is known meanwhile.
async fn follow(client: Client, store: Store) {
    let mut complaint = Complaint::default();
    loop {
        let error = tokio::select! {
            Err(error) = store.follow(&client, Watched::Services) => error,
            Err(error) = cluster::keep_alive(&client) => error,
        };
        if store.forget() || complaint.text().is_none() {
            complaint.clear();
            complaint.raise(format!(
                "the tunnels are closed until the API server answers: {}",
                describe(&error)
            ));
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn serve(machine: &mut Machine, clusters: &[Followed], wake: &Wake) {
    let (mut said, mut host_fault) = (BTreeSet::new(), Complaint::default());
    loop {
        let (mut wanted, mut notes) = (Vec::new(), Vec::new());
        for cluster in clusters {
            for (name, service) in
                cluster.store.objects().iter().flat_map(|objects| &objects.services)
            {
                match exposures(&cluster.name, name, service) {
                    Ok(exposures) => wanted.extend(exposures),
                    Err(fault) => notes.push((name.owner(&cluster.name), Note::Fault(fault))),
                }
            }
        }
        let refused = machine.listeners.apply(wanted.clone(), &[]).await;
        let retry =
            if host_fault.track(machine.apply(Vec::new()).await).is_some() && refused.is_empty() {
                30
            } else {
                2
            };
        let open = wanted
            .into_iter()
            .filter(|exposure| refused.iter().all(|(owner, _)| *owner != exposure.owner));
        notes.extend(open.map(|Exposure { owner, front, .. }| {
            (owner, Note::Open(url(front.address, front.port)))
        }));
        let problems = refused.into_iter().chain(machine.listeners.overflows());
        notes.extend(problems.map(|(owner, problem)| (owner, Note::Fault(problem.message))));

        let notes: BTreeSet<(Name, Note)> = notes.into_iter().collect();
        for (owner, note) in notes.difference(&said) {
            let name = ServiceName::of_owner(owner).map(|(_, name)| name).unwrap_or_default();
            match note {
                Note::Open(url) => tracing::info!("{name}: {url}"),
                Note::Fault(fault) => tracing::warn!("{name}: {fault}"),
            }
        }
        said = notes;
        tokio::time::timeout(Duration::from_secs(retry), wake.wait()).await.ok();
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Note {
    Open(String),
    Fault(String),
}

/// Anyone who can edit a Service can write its status and annotations, so both are checked.
fn exposures(
    cluster: &str,
    name: &ServiceName,
    service: &Service,
) -> Result<Vec<Exposure>, String> {
    let published = &service.published;
    if !service.is_load_balancer || published.ingress.is_empty() {
        return Ok(Vec::new());
    }
    let portmaps = published.portmaps.as_deref().ok_or_else(|| {
        format!("it has no portmaps to tunnel to; give it {HOST_PORTS} for a fixed localhost port, or run kindlb with --enable-lb-port-mapping")
    })?;
    let portmaps = parse_portmaps(portmaps).map_err(|fault| format!("{PORTMAPS}: {fault}"))?;
    // Only this machine gets in, and the portmap turns it away where the source ranges say so.
    let others = Sources::Only(Vec::new());
    let owner = name.owner(&crate::text::shorten(&cluster.replace('/', "_"), 40));
    let mut exposures = Vec::new();
    for address in published.addresses() {
        if !is_private(address) {
            return Err(format!("will not alias {address}: it is not a private address"));
        }
        exposures.extend(service.ports.iter().filter_map(|port| {
            let course = Course {
                upstreams: vec![*portmaps.get(&port.port)?],
                this_machine: true,
                others: others.clone(),
            };
            Some(Exposure {
                owner: owner.clone(),
                listen: Listen::Alias,
                front: Front { address, port: port.port },
                course,
            })
        }));
    }
    Ok(exposures)
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
