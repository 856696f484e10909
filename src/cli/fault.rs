//! `kindlb fault`.

use std::io;

use anyhow::Result;

use super::args::{FaultFlags, Format};
use super::output::Screen;
use super::render::faults;
use super::{running, selection};
use crate::model::{Candidate, Fault, FaultChange, Report};

pub async fn run(flags: &FaultFlags, fault: Option<Fault>) -> Result<String> {
    let (daemon, scope) = (running::find().await?, flags.scope.scope());
    daemon.check_can_watch("fault").await?;
    let mut report = daemon.report().await?;
    selection::check_clusters(&report, &scope)?;
    let named = match &flags.name {
        // A fault outlives its object, and can be named until it ends.
        Some(name) => match selection::find(&report, &scope, name) {
            Ok(found) => Some(found.objects),
            Err(error) => {
                let targets = report.faults.iter().filter_map(|fault| fault.target());
                let found = scope.select(name, &Vec::from_iter(targets.map(Candidate::new)));
                Some(
                    Some(found.objects)
                        .filter(|own| !own.is_empty() && fault.is_none())
                        .ok_or(error)?,
                )
            }
        },
        None => None,
    };
    let keep_meant = |report: &mut Report| {
        report.faults.retain(|fault| {
            fault.target().is_some_and(|target| match &named {
                Some(objects) => objects.contains(&target),
                None => scope.contains(&target),
            })
        });
    };

    if let Some(fault) = fault {
        let duration = flags.duration();
        for target in named.iter().flatten().cloned() {
            daemon
                .change_faults(&FaultChange::Add { target, fault: fault.clone(), duration })
                .await?;
        }
        report = daemon.report().await?;
    }
    keep_meant(&mut report);
    if flags.clear {
        let ids = report.faults.iter().map(|fault| fault.id).collect();
        daemon.change_faults(&FaultChange::Clear(ids)).await?;
    }
    Ok(match flags.output {
        Format::Json => serde_json::to_string_pretty(&report.faults)? + "\n",
        Format::Text if flags.clear => faults::cleared(&report),
        Format::Text => faults::table(&report, Screen::of(&io::stdout())),
    })
}
