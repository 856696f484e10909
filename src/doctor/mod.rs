//! `kindlb doctor`: walks a packet's path, and stops at the first hop that fails.

mod balancer;
mod context;
mod diagnosis;
mod machine;
mod proxied;
mod service;

use std::collections::HashSet;

use hyper::Uri;

use self::balancer::Installed;
use self::context::Context;
pub use self::diagnosis::{Check, Diagnosis, Finding, Status};
use self::service::ServiceWalk;
use crate::model::text::join;
use crate::model::{NamePattern, Owner, OwnerKind, Service};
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
    walk_machine(diagnosis, &context).await?;
    let clusters = check_clusters(diagnosis, &context)?;
    let named = match &wanted {
        Some(Subject::Url(url)) => return proxied::walk_url(diagnosis, &context, url).await,
        Some(Subject::Named(pattern)) => Some(find(diagnosis, &context, &clusters, pattern)?),
        None => None,
    };
    let named = named.as_deref();

    let services = services(&context, &clusters, named);
    if services.is_empty() && named.is_none() {
        diagnosis.note("service", "", Finding::skipped("there is no LoadBalancer Service yet"));
    }
    let installed = Installed::read(&context).await;
    for (owner, service) in &services {
        ServiceWalk { context: &context, owner, service }.run(diagnosis, &installed).await;
    }
    let walks = proxied::all(&context);
    for walk in walks.iter().filter(|walk| named.is_none_or(|owners| owners.contains(&walk.owner)))
    {
        walk.run(diagnosis, &installed, None).await;
    }
    for gateway in named.into_iter().flatten().filter(|owner| owner.kind == OwnerKind::Gateway) {
        if walks.iter().all(|walk| walk.owner != *gateway) {
            let finding = Finding::failed(
                "its GatewayClass is missing, or is another controller's",
                "set its gatewayClassName to kindlb",
            );
            diagnosis.note("gateway", &gateway.to_string(), finding);
        }
    }
    proxied::note_unserved(diagnosis, &context, named);
    Some(())
}

async fn walk_machine(diagnosis: &mut Diagnosis, context: &Context) -> Option<()> {
    let survey = &context.survey;
    let engine = &survey.engine.info;
    diagnosis.note(
        "engine",
        "",
        Finding::ok(format!("{} at {}", engine.product, engine.address)),
    )?;
    if let Some(finding) = machine::daemon(context).await {
        diagnosis.note("daemon", "", finding)?;
    }
    diagnosis.note("privileges", "", machine::privileges(context).await)?;
    diagnosis.note("kernel", "", machine::kernel(context).await)?;
    for (name, view) in &survey.networks {
        let network = &survey.inventory.networks[name];
        diagnosis.note("forwarding", name, machine::forwarding(context, network, view))?;
        diagnosis.note("routes", name, machine::routes(context, network, view))?;
        if let Some(error) = context.reported(name).and_then(|network| network.error.as_ref()) {
            diagnosis.note(
                "rules",
                name,
                Finding::failed("kindlb cannot serve this network", error),
            )?;
        }
    }
    diagnosis.note("provider", "", machine::provider(context).await)
}

/// Checks each API server, and returns the clusters that are served and can be read.
fn check_clusters<'a>(diagnosis: &mut Diagnosis, context: &'a Context) -> Option<Vec<&'a str>> {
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
        if reader.store.objects().is_none() {
            let help = format!(
                "start its nodes with `docker start` or `docker unpause`, or delete it with `kind delete cluster --name {cluster}`"
            );
            let cause = error.as_deref().unwrap_or("it does not answer");
            diagnosis.note("api-server", cluster, Finding::failed(cause, help));
            continue;
        }
        diagnosis.note("api-server", cluster, Finding::ok("it answers"));
        let reports = context.report.iter().flat_map(|report| &report.clusters);
        for warning in
            reports.filter(|report| report.name == *cluster).flat_map(|report| &report.warnings)
        {
            let (what, command) =
                warning.rsplit_once("; ").unwrap_or((warning, "see `kindlb logs`"));
            diagnosis.note("gateway", cluster, Finding::failed(what, command));
        }
        readable.push(cluster.as_str());
    }
    Some(readable)
}

/// Returns the objects that the name means. If there is none, the walk ends.
fn find(
    diagnosis: &mut Diagnosis,
    context: &Context,
    clusters: &[&str],
    pattern: &NamePattern,
) -> Option<Vec<Owner>> {
    let (mut all, mut internal) = (Vec::new(), HashSet::new());
    for cluster in clusters {
        let Some(objects) = context.survey.readers[*cluster].store.objects() else { continue };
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
        let listings = context.survey.readers.keys().map(|cluster| {
            format!("`kubectl --context kind-{cluster} get services --all-namespaces`")
        });
        let help = format!("name it as NAMESPACE/NAME; see {}", join(listings, " or "));
        diagnosis.note(
            "service",
            &pattern.to_string(),
            Finding::failed(why_missing(context), help),
        )?;
    }
    Some(found)
}

/// Returns the Services among `named`, or else all that are served.
fn services(
    context: &Context,
    clusters: &[&str],
    named: Option<&[Owner]>,
) -> Vec<(Owner, Service)> {
    let mut services = Vec::new();
    for cluster in clusters {
        let objects = context.survey.readers[*cluster].store.objects();
        for (name, service) in objects.iter().flat_map(|objects| &objects.services) {
            let owner = Owner::service(cluster, name);
            if named
                .map_or(context.options.settings.serves(service), |owners| owners.contains(&owner))
            {
                services.push((owner, Service::clone(service)));
            }
        }
    }
    services
}

fn why_missing(context: &Context) -> String {
    let ignored = &context.survey.inventory.ignored;
    match ignored.first() {
        None => "no cluster has this Service, Gateway or Ingress".to_owned(),
        Some(first) => format!(
            "no served cluster has this Service, Gateway or Ingress, and {} went unread: {}",
            join(ignored, ", "),
            context.options.clusters.why_not(first)
        ),
    }
}
