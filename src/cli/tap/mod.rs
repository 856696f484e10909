//! `kindlb tap`.

mod lines;

use std::io::{self, IsTerminal};

use anyhow::Result;
use itertools::Itertools;

use super::args::{Format, TapFlags};
use super::log_sinks::STANDARD_ERROR;
use super::output::{has_colour, write_result};
use super::{running, selection};
use crate::error::failure;
use crate::model::gateway::ApiKind;
use crate::model::text::{join, printable};
use crate::model::{ObjectId, ObjectKind, Report, TapEvent, TapQuery, Watched};

/// Returns only when standard output closes, or the daemon stops.
pub async fn run(flags: &TapFlags) -> Result<()> {
    let daemon = running::find().await?;
    daemon.check_can_watch("tap").await?;
    let report = daemon.report().await?;
    let query = query(flags, &report)?;
    let mut feed = daemon.tap(&query).await?;
    STANDARD_ERROR.write(printable(&announcement(&query, &report)) + "\n");

    let (colour, mut text) = (has_colour(&io::stdout()), String::new());
    loop {
        match feed.next().await? {
            TapEvent::Request(request) => match flags.output {
                Format::Text => text += &lines::of_request(&request, colour),
                Format::Json => text += &(serde_json::to_string(&request)? + "\n"),
            },
            TapEvent::Lost(count) => {
                write_result(std::mem::take(&mut text))?;
                STANDARD_ERROR.write(lines::of_loss(count));
            }
        }
        // One write takes all the lines that have arrived together.
        if !feed.has_next() {
            write_result(std::mem::take(&mut text))?;
        }
    }
}

fn query(flags: &TapFlags, report: &Report) -> Result<TapQuery> {
    let scope = flags.scope.scope();
    let (statuses, with_headers) = (flags.status.clone(), flags.headers);
    let query = TapQuery { statuses, with_headers, ..TapQuery::default() };
    let Some(pattern) = &flags.name else {
        selection::check_clusters(report, &scope)?;
        let watched = Watched::All { clusters: scope.clusters, namespace: scope.namespace };
        return Ok(TapQuery { watched, ..query });
    };
    let found = selection::find(report, &scope, pattern)?;
    if let Some(id) =
        found.objects.first().filter(|_| found.objects.iter().all(ObjectId::is_opaque))
    {
        return Err(cannot_tap(id));
    }
    Ok(match found.host {
        // Whatever serves the host later is included too.
        Some(host) => {
            let clusters = found.objects.iter().map(|id| id.cluster.to_string()).dedup().collect();
            let watched = Watched::All { clusters, namespace: scope.namespace };
            TapQuery { watched, host: Some(host), ..query }
        }
        None => {
            let hosts = found.objects.iter().flat_map(|id| hosts_of(id, report));
            let unmatched_hosts = hosts.unique().collect();
            TapQuery { watched: Watched::Named(found.objects), unmatched_hosts, ..query }
        }
    })
}

/// An empty host stands for any.
fn hosts_of(id: &ObjectId, report: &Report) -> Vec<String> {
    // A Gateway's tap has its unmatched requests anyway.
    let own = if id.kind == ObjectKind::GATEWAY { Vec::new() } else { report.locations_of(id) };
    own.iter().map(|location| location.host.clone().unwrap_or_default()).collect()
}

fn cannot_tap(id: &ObjectId) -> anyhow::Error {
    let why = match id.kind {
        ObjectKind::Route(ApiKind::TlsRoute) => "the proxy relays its connections",
        _ => "the kernel forwards its packets",
    };
    failure(
        format!("cannot tap {id}: {why}, so kindlb sees no requests"),
        format!("`kindlb top {id}` shows its connections"),
    )
}

/// Tells a person that the silence is no fault, and a script that it may now send its requests.
fn announcement(query: &TapQuery, report: &Report) -> String {
    let subject = match (&query.host, &query.watched) {
        (Some(host), _) => host.clone(),
        (None, Watched::Named(objects)) => join(objects, ", "),
        (None, _) if report.gateways.is_empty() && report.ingresses.is_empty() => {
            return "tapping, but there is no Gateway or Ingress yet; for Services, use `kindlb top`".to_owned();
        }
        (None, _) => "Gateways and Ingresses".to_owned(),
    };
    let hint = if io::stderr().is_terminal() { "; Ctrl-C ends it" } else { "" };
    format!("tapping {subject}{hint}")
}
