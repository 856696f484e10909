//! `kindlb url`.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::args::UrlFlags;
use super::{running, selection};
use crate::error::{describe, failure, remedy};
use crate::model::text::join;
use crate::model::{
    Access, BalancerReport, Owner, OwnerKind, PortReport, Protocol, ProxiedReport, Report,
};
use crate::plan::names::automatic_name;
use crate::plan::web_url;
use crate::task::within;

/// Each report costs the daemon a listing of the conntrack table.
const POLL: Duration = Duration::from_millis(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Waits until the balancer answers from this machine.
pub async fn wait(query: &UrlFlags) -> Result<String> {
    let (started, limit) = (Instant::now(), query.timeout);
    let mut daemon = running::find().await?;
    loop {
        let mut report = match daemon.report().await {
            Ok(report) => report,
            // Another job may be restarting the daemon.
            Err(_) if started.elapsed() < limit => {
                sleep(POLL).await;
                daemon = running::find().await.unwrap_or(daemon);
                continue;
            }
            Err(error) => return Err(error),
        };
        let error = match attempt(&mut report, query).await {
            Ok(url) => return Ok(url + "\n"),
            Err(error) => error,
        };
        if query.scope.scope().select(&query.name, &selection::candidates(&report)).is_ambiguous() {
            return Err(error);
        }
        if started.elapsed() >= limit {
            let doctor =
                || format!("run `kindlb doctor {}`, or give a longer --timeout", query.name);
            let what = format!("after {} s: {}", limit.as_secs_f32(), describe(&error));
            return Err(failure(what, remedy(&error).unwrap_or_else(doctor)));
        }
        sleep(POLL).await;
    }
}

async fn attempt(report: &mut Report, query: &UrlFlags) -> Result<String> {
    let found = selection::find(report, &query.scope.scope(), &query.name)?;
    let owner = found.objects[0].owner().context("name the Gateway of this route")?;
    let checked = check(report, &owner, query.port).await;
    checked.with_context(|| format!("{owner} does not answer"))
}

async fn check(report: &Report, owner: &Owner, number: Option<u16>) -> Result<String> {
    let balancer = report.balancer(owner).context("it is not served")?;
    let why_not = balancer.message.as_deref().unwrap_or("it is not reachable yet");
    ensure!(balancer.reachable, "{why_not}");
    let port = choose_port(balancer, number)?;
    if let Some(problem) = &port.problem {
        bail!("port {}: {problem}", port.port);
    }
    let proxied = report.proxied(owner);
    // The proxy would answer, but with an error.
    if let Some(ProxiedReport { routes, endpoints, unavailable, .. }) = proxied {
        ensure!(!routes.is_empty(), "it has no route");
        if let ([], [first, ..]) = (&endpoints[..], &unavailable[..]) {
            bail!("{}", first.reason);
        }
    }
    let network = report.cluster(&balancer.cluster).and_then(|own| report.network(&own.network));
    let socket = network.and_then(|network| match network.access? {
        Access::Direct | Access::Tunnel => Some((*balancer.addresses.first()?, port.port).into()),
        Access::Portmap => port.portmap,
    });
    let socket: SocketAddr = socket.context("it has no address here yet")?;
    if port.protocol == Protocol::Tcp {
        let connected = within(CONNECT_TIMEOUT, TcpStream::connect(socket)).await;
        connected.with_context(|| format!("cannot connect to {socket}"))?;
    }

    // Rules match on the host, so prefer a name from a manifest to the automatic one.
    let automatic = automatic_name(&owner.cluster, &owner.object);
    let host = proxied.and_then(|_| balancer.names.iter().find(|name| **name != automatic));
    if let Some(ingress) = proxied.filter(|_| owner.kind == OwnerKind::Ingress && host.is_none()) {
        warn_of_hosts(&ingress.routes);
    }
    let authority = host.map_or(socket.to_string(), |host| format!("{host}:{}", socket.port()));
    Ok(match &port.scheme {
        Some(scheme) => web_url(scheme, &authority),
        None => authority,
    })
}

/// A rule is written `HOST/PATH` or `HOST (default)`, with `*` for any host.
fn warn_of_hosts(rules: &[String]) {
    let mut hosts = rules.iter().filter_map(|rule| rule.split(['/', ' ']).next());
    if let Some(first) = hosts.clone().next().filter(|_| hosts.all(|host| host != "*")) {
        tracing::warn!("its rules need a host: send the header `Host: {first}`, or use `--names`");
    }
}

fn choose_port(balancer: &BalancerReport, number: Option<u16>) -> Result<&PortReport> {
    let wanted =
        balancer.ports.iter().filter(|port| number.is_none_or(|number| port.port == number));
    let best = wanted
        .min_by_key(|port| (port.scheme.is_none(), port.protocol != Protocol::Tcp, port.port));
    best.ok_or_else(|| {
        let ports = join(balancer.ports.iter().map(PortReport::name), ", ");
        failure(format!("its ports are [{ports}]"), "give one of them as --port")
    })
}
