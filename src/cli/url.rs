//! `kindlb url`.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use tokio::net::{TcpStream, lookup_host};

use super::args::UrlFlags;
use super::entries::{Entry, entries};
use super::flags::Flags;
use super::link::{self, Link};
use super::poller::Poller;
use super::selection;
use crate::error::{describe, failure, remedy};
use crate::model::text::{join, printable};
use crate::model::{Protocol, Report, Responder, Scope, System};
use crate::plan::names::NameSettings;
use crate::plan::service::annotations::HOST_PORTS;
use crate::task::within;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// Waits until the object answers from this machine.
pub async fn wait(query: &UrlFlags) -> Result<String> {
    let scope = query.scope.scope();
    let mut poller = Poller::start(query.timeout, &scope).await?;
    let mut link = loop {
        let report = poller.report().await?;
        let error = match attempt(&report, &scope, query).await {
            Ok(link) => break link,
            Err(error) if selection::is_ambiguous(&report, &scope, &query.name) => {
                return Err(error);
            }
            Err(error) => error,
        };
        let cause = describe(&error);
        if !poller.pause(&format!("{}: {}", query.name, error.root_cause())).await {
            let doctor =
                || format!("run `kindlb doctor {}`, or give a longer --timeout", query.name);
            let what = format!("{}: {cause}", poller.after_limit());
            return Err(failure(what, remedy(&error).unwrap_or_else(doctor)));
        }
    };
    let flags = Flags::of_daemon(&poller.daemon.identity).unwrap_or_default();
    drop(poller);

    // The user's own hosts file may have the host, or a service such as nip.io.
    if let Some(host) = link.missing_host() {
        link.resolve_to(&resolve(&host).await);
    }
    if let Some(advice) = host_advice(&link, &flags) {
        tracing::warn!("{advice}");
    }
    Ok(printable(&link.url()) + "\n")
}

async fn resolve(host: &str) -> Vec<IpAddr> {
    let found = within(LOOKUP_TIMEOUT, lookup_host((host, 0))).await;
    found.into_iter().flatten().map(|socket| socket.ip()).collect()
}

async fn attempt(report: &Report, scope: &Scope, query: &UrlFlags) -> Result<Link> {
    let (link, name) = choose(report, scope, query)?;
    if link.protocol == Protocol::Tcp {
        let socket = link.socket();
        let connected = within(CONNECT_TIMEOUT, TcpStream::connect(socket)).await;
        let connected = connected.with_context(|| format!("cannot connect to {socket}"));
        connected.with_context(|| format!("{name} does not answer"))?;
    }
    Ok(link)
}

/// Returns the best link of the objects that the name means, and the name of its object.
pub(super) fn choose(report: &Report, scope: &Scope, query: &UrlFlags) -> Result<(Link, String)> {
    let found = selection::find(report, scope, &query.name)?;
    let mut links = link::all(report);
    let (mut working, mut first_error) = (Vec::new(), None);
    for entry in entries(report).into_iter().filter(|entry| found.objects.contains(&entry.id)) {
        let mut own = links.remove(&entry.id).unwrap_or_default();
        if let Some(host) = &found.host {
            own = link::for_host(own, host, report.balancer_of(&entry.id));
        }
        match check(report, &entry, own, query.port) {
            Ok(link) => working.push((link, entry.name)),
            Err(error) => {
                first_error.get_or_insert(error.context(format!("{} does not answer", entry.name)));
            }
        }
    }
    let best = working.into_iter().min_by_key(|(link, _)| link.rank());
    best.ok_or_else(|| first_error.unwrap_or_else(|| failure("it is not served", "")))
}

fn check(report: &Report, entry: &Entry, links: Vec<Link>, port: Option<u16>) -> Result<Link> {
    ensure!(entry.state.answers(), "{}", entry.cause());
    let proxied = entry.id.owner().and_then(|owner| report.proxied(&owner));
    ensure!(proxied.is_none_or(|proxied| !proxied.routes.is_empty()), "it has no route");
    ensure!(!links.is_empty(), "it has no address here yet");

    let ports = links.iter().map(|link| format!("{}/{}", link.port, link.protocol)).unique();
    let ports = join(ports, ", ");
    let wanted = links.into_iter().filter(|link| port.is_none_or(|port| link.port == port));
    let link = link::best(wanted)
        .ok_or_else(|| failure(format!("its ports are [{ports}]"), "give one of them as --port"))?;
    if let Some(problem) = &link.problem {
        bail!("port {}: {problem}", link.port);
    }
    // The proxy would answer, but with an error.
    let unavailable = proxied.and_then(|proxied| proxied.unavailable.first());
    let has_no_endpoint = proxied.is_some_and(|proxied| proxied.endpoints.is_empty());
    let fails = match link.responder {
        Some(responder) => responder == Responder::Error,
        None => has_no_endpoint && unavailable.is_some(),
    };
    let cause = entry.message.as_ref().or(unavailable.map(|backend| &backend.reason));
    ensure!(!fails, "{}", cause.map_or("its rule has no backend that works", String::as_str));
    Ok(link)
}

/// Says how to reach a rule whose host does not lead to it. `flags` are the daemon's.
pub(super) fn host_advice(link: &Link, flags: &Flags) -> Option<String> {
    let host = link.missing_host()?;
    let meanwhile = match link.scheme.as_deref() {
        Some("http") => format!("send the header `Host: {host}`"),
        Some(_) => {
            let url = link.url_at(&format!("{host}:{}", link.port));
            format!("use `curl --connect-to ::{} {url}`", link.socket())
        }
        None => format!("send the TLS server name {host}"),
    };
    let restart = |flags: &str| System::THIS.privileged(&format!("kindlb restart {flags}"));
    let domains = flags.get("domain").to_vec();
    let remedy = if link::is_localhost(&host) {
        let (port, outside) =
            (link.port, if link.port < 1024 { link.port + 8000 } else { link.port });
        format!(
            "or open a port of localhost with the annotation `{HOST_PORTS}: \"{port}:{outside}\"`"
        )
    } else if link.is_for_wildcard {
        "because a hosts file has no wildcards".to_owned()
    } else if !(NameSettings { domains: domains.clone() }).allows(&host) {
        let domains = join(domains.iter().chain([&host]), ",");
        format!("or name the host with {}", restart(&format!("--names --domain {domains}")))
    } else if flags.get("names") == ["true"] {
        "because the hosts file does not give it this address; see `kindlb status`".to_owned()
    } else {
        format!("or name the host with {}", restart("--names"))
    };
    Some(format!("its rules need a host: {meanwhile}, {remedy}"))
}
