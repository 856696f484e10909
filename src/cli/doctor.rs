//! `kindlb doctor`.

use std::io;
use std::process::ExitCode;

use anyhow::Result;

use super::args::DoctorFlags;
use super::output::{Screen, print};
use super::render::diagnosis::{Hops, render};
use crate::doctor::examine;
use crate::model::ClusterFilter;
use crate::plan::Options;

pub async fn run(mut options: Options, flags: DoctorFlags) -> Result<ExitCode> {
    let scope = flags.kubectl.scope(options.clusters.named.clone());
    options.clusters = ClusterFilter::only(scope.clusters.clone());
    let diagnosis = examine(options, scope, flags.subject).await;
    let hops = if flags.all { Hops::All } else { Hops::Problems };
    let as_text = || render(&diagnosis, hops, Screen::of(&io::stdout()));
    print(flags.output.render(&diagnosis, as_text)?)?;
    Ok(if diagnosis.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
