//! `kindlb doctor`: walks a packet's path, and stops at the first hop that fails.

mod balancer;
mod clusters;
mod connect;
mod diagnosis;
pub mod host;
mod machine;
mod objects;
mod proxied;
mod selection;
mod service;
mod state;
mod url;

use ::url::Url;

pub use self::diagnosis::{Check, Diagnosis, Finding, Status};
use self::objects::Walker;
use self::selection::Catalog;
use crate::daemon::{Purpose, Survey};
use crate::model::{NamePattern, Scope};
use crate::plan::Options;

/// What `doctor` is asked about.
#[derive(Clone, Debug)]
pub enum Subject {
    Named(NamePattern),
    /// Its scheme is `http` or `https`.
    Url(Url),
}

/// `options` say which clusters are read.
pub async fn examine(options: Options, scope: Scope, wanted: Option<Subject>) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    walk(&mut diagnosis, options, scope, wanted).await;
    diagnosis.ok = !diagnosis.has_failure();
    diagnosis
}

async fn walk(
    diagnosis: &mut Diagnosis,
    options: Options,
    scope: Scope,
    wanted: Option<Subject>,
) -> Option<()> {
    let survey = match Survey::take(options, Purpose::Doctor).await {
        Ok(survey) => survey,
        Err(error) => return diagnosis.note("engine", "", Finding::of_error(&error)),
    };
    machine::walk(diagnosis, &survey).await?;
    let clusters = clusters::walk(diagnosis, &survey)?;
    let catalog = Catalog::new(&survey, &clusters, scope);
    let walker = Walker::new(&survey, &clusters);
    match wanted {
        Some(Subject::Url(url)) => url::walk(diagnosis, &walker, &catalog, url).await,
        Some(Subject::Named(pattern)) => match catalog.named(&pattern) {
            Ok(objects) => walker.walk(diagnosis, objects).await,
            Err(missing) => diagnosis.note("service", pattern, missing)?,
        },
        None => match catalog.all() {
            objects if !objects.ids.is_empty() => walker.walk(diagnosis, objects).await,
            _ => diagnosis.note("service", "", catalog.why_empty())?,
        },
    }
    Some(())
}
