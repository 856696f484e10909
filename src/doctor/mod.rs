//! `kindlb doctor`: walks a packet's path, and stops at the first hop that fails.

mod balancer;
mod context;
mod diagnosis;
mod machine;
mod proxied;
mod service;

use std::collections::HashSet;

use hyper::Uri;

use self::context::Context;
pub use self::diagnosis::{Check, Diagnosis, Finding, Status};
use self::service::ServiceWalk;
use crate::model::text::join;
use crate::model::{NamePattern, Objects, Owner, OwnerKind};
use crate::plan::Options;

/// What `doctor` is asked about.
#[derive(Clone, Debug)]
pub enum Subject {
    Named(NamePattern),
    Url(Uri),
}

pub async fn examine(options: Options, wanted: Option<Subject>) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    walk(&mut diagnosis, options, wanted).await;
    diagnosis.ok = diagnosis.checks.iter().all(|check| check.finding.status != Status::Failed);
    diagnosis
}

async fn walk(diagnosis: &mut Diagnosis, options: Options, wanted: Option<Subject>) -> Option<()> {
    let context = match Context::gather(options).await {
        Ok(context) => context,
        Err(error) => return diagnosis.note("engine", "", Finding::of_error(&error)),
    };
    machine::walk(diagnosis, &context).await?;
    let clusters = check_clusters(diagnosis, &context)?;
    let named = match &wanted {
        Some(Subject::Url(url)) => return proxied::walk_url(diagnosis, &context, url).await,
        Some(Subject::Named(pattern)) => Some(find(diagnosis, &context, &clusters, pattern)?),
        None => None,
    };
    let named = named.as_deref();

    let mut services = Vec::new();
    for (cluster, objects) in &clusters {
        for (name, service) in &objects.services {
            let owner = Owner::service(cluster, name);
            let is_served = context.options.settings.serves(service);
            if named.map_or(is_served, |named| named.contains(&owner)) {
                services.push(ServiceWalk { context: &context, objects, owner, service });
            }
        }
    }
    if services.is_empty() && named.is_none() {
        diagnosis.note("service", "", Finding::skipped("there is no LoadBalancer Service yet"));
    }
    for service in &services {
        service.run(diagnosis).await;
    }

    let mut walks = proxied::all(&context);
    walks.retain(|walk| named.is_none_or(|named| named.contains(&walk.served.owner)));
    for walk in &walks {
        walk.run(diagnosis, None).await;
    }
    for gateway in named.into_iter().flatten().filter(|owner| owner.kind == OwnerKind::Gateway) {
        if walks.iter().all(|walk| walk.served.owner != *gateway) {
            let finding = Finding::failed(
                "its GatewayClass is missing, or is another controller's",
                "set its gatewayClassName to kindlb",
            );
            diagnosis.note("gateway", gateway, finding);
        }
    }
    proxied::note_unserved(diagnosis, &context, named);
    Some(())
}

/// Checks each API server, and returns the clusters that are served and can be read.
fn check_clusters<'a>(
    diagnosis: &mut Diagnosis,
    context: &'a Context,
) -> Option<Vec<(&'a str, Objects)>> {
    let readers = &context.survey.readers;
    if let Some(mismatch) = context.options.clusters.mismatch(&context.survey.inventory) {
        diagnosis.note("api-server", "", Finding::failed(mismatch.what, mismatch.help))?;
    }
    if readers.is_empty() {
        let none = Finding::failed(
            "there is no kind cluster on this engine",
            "create one with `kind create cluster`",
        );
        diagnosis.note("api-server", "", none)?;
    }
    let mut readable = Vec::new();
    for (cluster, reader) in readers {
        if let Some(reason) =
            context.report.as_ref().and_then(|report| report.why_unserved(cluster))
        {
            let help = format!("add it with `kindlb start --cluster {cluster}`");
            let finding = Finding::failed(format!("it is not served: {reason}"), help);
            diagnosis.note("daemon", cluster, finding);
            continue;
        }
        let error = reader.state().error;
        let Some(objects) = reader.store.objects() else {
            let help = format!(
                "start its nodes with `docker start` or `docker unpause`, or delete it with `kind delete cluster --name {cluster}`"
            );
            let cause = error.as_deref().unwrap_or("it does not answer");
            diagnosis.note("api-server", cluster, Finding::failed(cause, help));
            continue;
        };
        diagnosis.note("api-server", cluster, Finding::ok("it answers"));
        let report = context.report.as_ref().and_then(|report| report.cluster(cluster));
        for warning in report.iter().flat_map(|report| &report.warnings) {
            let (what, help) = warning.rsplit_once("; ").unwrap_or((warning, "see `kindlb logs`"));
            diagnosis.note("gateway", cluster, Finding::failed(what, help));
        }
        readable.push((cluster.as_str(), objects));
    }
    Some(readable)
}

/// Returns the objects that the name means. If there is none, the walk ends.
fn find(
    diagnosis: &mut Diagnosis,
    context: &Context,
    clusters: &[(&str, Objects)],
    pattern: &NamePattern,
) -> Option<Vec<Owner>> {
    let (mut all, mut internal) = (Vec::new(), HashSet::new());
    for (cluster, objects) in clusters {
        for (name, service) in &objects.services {
            all.push(Owner::service(cluster, name));
            internal.extend((!service.is_load_balancer).then(|| Owner::service(cluster, name)));
        }
        let gateways = objects.gateway.gateways.keys().map(|name| (OwnerKind::Gateway, name));
        let ingresses = objects.ingress.all().map(|(name, _)| (OwnerKind::Ingress, name));
        all.extend(gateways.chain(ingresses).map(|(kind, name)| Owner::new(kind, cluster, name)));
    }
    let mut found = pattern.select(all);
    // An Ingress is often named after its backend, which is then no load balancer and not what is meant.
    if found.iter().any(|owner| !internal.contains(owner)) {
        found.retain(|owner| !internal.contains(owner));
    }
    if found.is_empty() {
        diagnosis.note("service", pattern, missing(context))?;
    }
    Some(found)
}

fn missing(Context { survey, options, .. }: &Context) -> Finding {
    let detail = match survey.inventory.ignored.first() {
        None => "no cluster has this Service, Gateway or Ingress".to_owned(),
        Some(first) => format!(
            "no served cluster has this Service, Gateway or Ingress, and {} went unread: {}",
            join(&survey.inventory.ignored, ", "),
            options.clusters.why_not(first)
        ),
    };
    let list =
        |cluster| format!("`kubectl --context kind-{cluster} get services --all-namespaces`");
    let listings = join(survey.readers.keys().map(list), " or ");
    Finding::failed(detail, format!("name it as NAMESPACE/NAME; see {listings}"))
}
