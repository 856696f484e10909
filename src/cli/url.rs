//! `kindlb url`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use tokio::net::TcpStream;

use super::args::UrlFlags;
use super::entries::{Entry, entries, selected};
use super::link::{self, Link};
use super::poller::Poller;
use super::selection;
use crate::daemon::options_of;
use crate::doctor::host::{self, StrayHost};
use crate::error::{describe, failure, remedy};
use crate::model::text::{join, printable};
use crate::model::{Protocol, Report, Responder, Scope};
use crate::plan::names::NameSettings;
use crate::task::within;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// Waits until the object answers from this machine.
pub async fn wait(query: &UrlFlags) -> Result<String> {
    let scope = query.scope.scope();
    let mut poller = Poller::start(query.timeout, &scope).await?;
    let mut link = loop {
        let report = poller.report().await?;
        let scope = selection::scope_for_waiting(&report, &scope, &query.name);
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
    let names = options_of(&poller.daemon.identity).ok().and_then(|own| own.settings.names);
    drop(poller);

    // The user's own hosts file may have the host, or a service such as nip.io.
    if let Some(host) = link.missing_host() {
        link.resolve_to(&host::resolve(&host, LOOKUP_TIMEOUT).await);
    }
    if let Some(advice) = host_advice(&link, names.as_ref()) {
        tracing::warn!("{advice}");
    }
    Ok(printable(&link.url()) + "\n")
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
    let entries = selected(report, &entries(report), &found);
    if let Some(host) = &found.host {
        // A redirect leads to the host's app, so it is no answer while that app is dead.
        let has_app = |entry: &Entry| {
            entry.state.answers() && report.responder(&entry.id, host) != Some(Responder::Redirect)
        };
        if let Some(dead) = entries.iter().find(|entry| !entry.state.answers())
            && !entries.iter().any(has_app)
        {
            return Err(
                anyhow!("{}", dead.cause()).context(format!("{} does not answer", dead.name))
            );
        }
    }
    for entry in entries {
        let mut own = links.remove(&entry.id).unwrap_or_default();
        if let Some(host) = &found.host {
            own = link::for_host(own, host, report, &entry.id);
        }
        match check(report, &entry, own, query.port) {
            Ok(link) => working.push((link, entry.name)),
            Err(error) => {
                first_error.get_or_insert(error.context(format!("{} does not answer", entry.name)));
            }
        }
    }
    // The app's own port may be the one that does not answer.
    if first_error.is_some() && query.port.is_none() {
        working.retain(|(link, _)| link.responder != Some(Responder::Redirect));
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

/// Says how to reach a rule whose host does not lead to it. `names` are the daemon's.
pub(super) fn host_advice(link: &Link, names: Option<&NameSettings>) -> Option<String> {
    let host = link.missing_host()?;
    let meanwhile = match link.scheme.as_deref() {
        Some("http") => format!("send the header `Host: {host}`"),
        Some(_) => {
            let url = link.url_at(&format!("{host}:{}", link.port));
            format!("use `curl --connect-to ::{} {url}`", link.socket())
        }
        None => format!("send the TLS server name {host}"),
    };
    let (port, is_for_wildcard) = (link.port, link.is_for_wildcard);
    let remedy = StrayHost { host: &host, port, is_for_wildcard, is_written: false }.remedy(names);
    Some(format!("its rules need a host: {meanwhile}, or {remedy}"))
}
