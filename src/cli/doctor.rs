//! `kindlb doctor`.

use std::io;
use std::process::ExitCode;

use anyhow::Result;

use super::args::{DoctorFlags, Format};
use super::output::{Screen, json, print};
use super::render::diagnosis::{Hops, render};
use crate::doctor::examine;
use crate::model::ClusterFilter;
use crate::plan::Options;

pub async fn run(mut options: Options, flags: DoctorFlags) -> Result<ExitCode> {
    let scope = flags.kubectl.scope(options.clusters.named.clone());
    options.clusters = ClusterFilter::only(scope.clusters.clone());
    let diagnosis = examine(options, scope, flags.subject).await;
    let hops = if flags.all { Hops::All } else { Hops::Problems };
    print(match flags.output {
        Format::Json => json(&diagnosis)?,
        Format::Text => render(&diagnosis, hops, Screen::of(&io::stdout())),
    })?;
    Ok(if diagnosis.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
