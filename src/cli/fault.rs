//! `kindlb fault`.

use std::io;

use anyhow::Result;

use super::args::{FaultFlags, Format};
use super::output::{Screen, json};
use super::render::faults;
use super::{running, selection};
use crate::model::{Candidate, Fault, FaultChange};

pub async fn run(flags: &FaultFlags, fault: Option<Fault>) -> Result<String> {
    let (daemon, scope) = (running::find().await?, flags.scope.scope());
    daemon.check_can_watch("fault").await?;
    let mut report = daemon.report().await?;
    selection::check_clusters(&report, &scope)?;
    let find = |name| match selection::find(&report, &scope, name) {
        // A fault outlives its object, and can be named until it ends.
        Err(error) if fault.is_none() => {
            let targets = report.faults.iter().filter_map(|fault| fault.target());
            let found = scope.select(name, &Vec::from_iter(targets.map(Candidate::new)));
            if found.objects.is_empty() { Err(error) } else { Ok(found.objects) }
        }
        found => Ok(found?.objects),
    };
    let named = flags.name.as_ref().map(find).transpose()?;

    if let Some(fault) = fault {
        let duration = flags.duration();
        for target in named.iter().flatten().cloned() {
            let change = FaultChange::Add { target, fault: fault.clone(), duration };
            daemon.change_faults(&change).await?;
        }
        report = daemon.report().await?;
    }
    let is_meant = |target| match &named {
        Some(objects) => objects.contains(&target),
        None => scope.contains(&target),
    };
    report.faults.retain(|fault| fault.target().is_some_and(is_meant));
    if flags.clear {
        let ids = report.faults.iter().map(|fault| fault.id).collect();
        daemon.change_faults(&FaultChange::Clear(ids)).await?;
    }
    Ok(match flags.output {
        Format::Json => json(&report.faults)?,
        Format::Text if flags.clear => faults::cleared(&report),
        Format::Text => faults::table(&report, Screen::of(&io::stdout())),
    })
}
